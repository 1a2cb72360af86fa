"""What a run does with its guide before the main stage."""

import pytest
import torch
from safetensors.torch import load_file

from simreg.cli.main import main
from simreg.runs.recipes.load import load_recipe
from tests.report.runs import words_of
from tests.trainer.small import fact_checks, log_of, read_json, refusal, write_csv

# The main model all but stands still, so that its saved weights show where it started.
STILL = ["train", "small.yaml", "baseline=false", "train.lr=1e-12", "bias.threshold=0"]
MOVED = ["method.guide.train.lr=1e-2", "bias.train.lr=1e-2"]


@pytest.mark.parametrize(("target", "is_copied"), [("gradients", True), ("representations", False)])
def test_only_gradients_start_from_the_guide_s_head(small, target, is_copied):
    assert main([*STILL, *MOVED, f"method.target={target}"]) == 0
    model, guide = (load_file(f"run/{name}/model.safetensors") for name in ("main", "guide"))
    same = {name for name in model if torch.allclose(model[name], guide[name], atol=1e-6)}
    assert ("classifier.weight" in same) == is_copied and "bert.pooler.dense.weight" not in same


def test_a_guide_of_another_width_is_refused_for_gradients(small, capsys):
    wide = "method.guide.model={layers: 1, width: 24, heads: 2}"
    assert "classes swapped" in refusal(capsys, *STILL, wide, "method.target=gradients")


def test_a_guide_that_learnt_nothing_is_named_before_the_main_stage_and_in_the_verdict(small, capsys):
    write_csv("dev.csv", fact_checks(300, 1))
    weak = "bias={kind: weak-model, model: {layers: 1, width: 16, heads: 2}, threshold: 0.5}"
    assert (
        main(
            ["train", "small.yaml", weak, "train.max_steps=40", "train.lr=1e-2", "method.guide.train.lr=1e-9"]
        )
        == 0
    )
    out, err = capsys.readouterr()
    assert err.index("the guide learnt next to nothing") < err.index("\nmain ")
    (warning,) = read_json("run/verdict.json")["warnings"]
    assert "it has learnt the task" in warning
    assert warning in out and warning in words_of("run/report.html")


def test_the_automatic_weight_follows_the_odds_of_a_biased_row(small):
    """With `apply_to: all` and an oracle guide, the split changes nothing else."""
    common = ["train", "small.yaml", "baseline=false", "method.weight=auto", "method.apply_to=all"]
    common += ["bias={kind: synthetic, strength: 0.8, train: {max_steps: 40, lr: 1e-2}}"]
    assert main([*common, "bias.threshold=0", "output=many"]) == 0
    assert main([*common, "bias.threshold=0.999999", "output=few", "--reuse", "many"]) == 0
    many, few = (read_json(f"{name}/split.json")["biased"] for name in ("many", "few"))
    assert many > 64 and few < 48
    ratio = log_of("many/main")[0]["weight"] / log_of("few/main")[0]["weight"]
    assert ratio == pytest.approx(many / (96 - many), rel=0.1)


def test_a_stated_key_wins_over_the_variant_s_default(small):
    away = ["method={name: simreg, direction: away}"]
    assert load_recipe("small.yaml", away).method.layers == [-1]
    assert load_recipe("small.yaml", [*away, "method.layers=null"]).method.layers is None
    assert load_recipe("small.yaml", [*away, "method.weight=7"]).method.weight == 7
