"""What model/ holds, and what it gives away."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from transformers import AutoTokenizer

from simreg.cli.main import main
from simreg.models import hub, transformer
from simreg.models.saving import write_tokenizer
from simreg.models.tokenizer import new_tokenizer
from tests.models.folders import PAIRS, save_encoder
from tests.trainer.small import fact_checks, read_json, refusal, write_csv

PLAIN = ["train", "small.yaml", "bias=null", "method=none", "train.max_steps=1"]
COMMITS = "a" * 40, "b" * 40


def weights(folder):
    return load_file(f"{folder}/model.safetensors")


@pytest.mark.parametrize(
    "keys", [[], ["lora={r: 2}"], ["method=subtract", "bias=partial-input", "lora={r: 2}"]]
)
def test_no_file_names_a_local_folder_or_a_group(small, keys):
    save_encoder(small / "private/start")
    write_csv(
        "private/rows.csv", [row | {"user": f"secret{n % 2}"} for n, row in enumerate(fact_checks(96, 0))]
    )
    data = f"data={{train: {small}/private/rows.csv, eval: {{holdout: 0.3}}}}"
    assert (
        main([*PLAIN, f"model={small}/private/start", data, "bias={kind: column, column: user}", *keys]) == 0
    )
    files = [each for each in Path("run").glob("m[oa]*/**/*") if each.is_file()]
    assert not [
        each for each in files if any(x in each.read_bytes() for x in (b"private", b"secret", bytes(small)))
    ]
    assert ModelCard.load("run/model/README.md").data.base_model is None


def test_the_card_names_the_base_model_and_a_resumed_run_keeps_its_revision(small, monkeypatch):
    snapshots = [small / f"models--org--base/snapshots/{commit}" for commit in COMMITS]
    for folder, spread in zip(snapshots, (0.1, 0.3), strict=True):
        save_encoder(folder, initializer_range=spread)
        (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    latest = [snapshots[0]]
    monkeypatch.setattr(hub, "_file_on_hub", lambda _, name: hub.file_of(str(latest[0]), name))
    monkeypatch.setattr(
        hub, "snapshot_download", lambda _, revision, **__: str(snapshots[COMMITS.index(revision)])
    )
    monkeypatch.setattr(
        transformer,
        "located",
        lambda name, code: hub.located(name, code) if name != "org/base" else str(latest[0]),
    )
    assert main([*PLAIN, "model=org/base"]) == 0
    first = weights("run/main")
    assert read_json("run/run.json")["revisions"] == {"org/base": COMMITS[0]}
    latest[0] = snapshots[1]
    shutil.rmtree("run/main"), shutil.rmtree("run/baseline"), Path("run/metrics.json").unlink()
    assert main([*PLAIN, "model=org/base"]) == 0
    torch.testing.assert_close(weights("run/main"), first)
    card = ModelCard.load("run/model/README.md").data
    assert (card.base_model, card.base_model_revision, card.license) == ("org/base", COMMITS[0], "apache-2.0")


def test_a_gated_model_says_how_to_get_access():
    assert "hf auth login" in hub.explain_loading("org/x", OSError("You are trying to access a gated repo."))


def test_a_repair_that_is_not_accepted_stays_out_of_it(finished):
    assert not read_json(finished / "verdict.json")["accepted"]
    torch.testing.assert_close(weights(finished / "model"), weights(finished / "baseline"), rtol=0, atol=0)
    assert "This is the baseline" in (finished / "model/README.md").read_text()


def test_a_saved_model_that_answers_otherwise_is_never_published(small, monkeypatch, capsys):
    def spoil(self, folder, target, leaving_out):
        save_encoder(target, id2label={0: "REFUTES", 1: "SUPPORTS"}, initializer_range=2.0)

    monkeypatch.setattr("simreg.support.storage.own_files.OwnFiles.copy", spoil)
    assert main([*PLAIN, "baseline=false"]) == 3 and "answers otherwise" in capsys.readouterr().err
    assert not Path("run/model").exists()


def test_the_tokenizer_s_files_come_back_unchanged(small):
    save_encoder("own", id2label={0: "REFUTES", 1: "SUPPORTS"})
    assert (
        main(["mend", "own", "train.csv", "--eval", "dev.csv", "--swap", "red,blue", "train.max_steps=1"])
        == 0
    )
    for file in Path("own").glob("tokenizer*"):
        assert file.read_bytes() == Path("runs/own-mended/main", file.name).read_bytes()


@pytest.mark.parametrize(("family", "has_types"), [("bert", True), ("distilbert", False)])
def test_a_rebuilt_tokenizer_gives_no_input_that_the_model_lacks(tmp_path, family, has_types):
    write_tokenizer(new_tokenizer(PAIRS), save_encoder(tmp_path / "own", family=family), tmp_path / "saved")
    assert ("token_type_ids" in AutoTokenizer.from_pretrained(tmp_path / "saved")("a", "b")) == has_types


@pytest.mark.parametrize("shape", ["overlap", "split"])
def test_training_rows_do_not_judge(small, shape):
    seen, new = pd.read_csv("train.csv"), pd.DataFrame(fact_checks(40, 1))
    new["claim"] += [f" {'so ' * n}" for n in range(1, 41)]
    others = pd.DataFrame(fact_checks(30, 5)).assign(split="train")
    pd.concat([seen[:50], new] if shape == "overlap" else [others, new.assign(split="dev")]).to_csv(
        "dev.csv", index=False
    )
    assert main([*PLAIN, "method=jtt"]) == 0
    assert read_json("run/verdict.json")["findings"]["dev"]["cost"]["rows"] == 40


def test_a_plug_in_s_new_code_makes_another_run(small, capsys, monkeypatch):
    monkeypatch.syspath_prepend(small)
    code = "from simreg.methods import Method, Plan\nclass M(Method):\n    needs_bias = False\n"
    code += "    def plan(self, _):\n"
    command = [*PLAIN, "method=changing:M", "baseline=false", "--allow-code"]
    Path("changing.py").write_text(
        code + "        return Plan(criterion=lambda logits, labels: logits.sum(1))\n"
    )
    assert main(command) == 0
    Path("changing.py").write_text(
        code + "        return Plan(criterion=lambda logits, labels: -logits.sum(1))\n"
    )
    assert "the code of M" in refusal(capsys, *command)
    assert main([*command, "--overwrite"]) == 0 and "already trained" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "kept"),
    [
        ("base_model: secret/client\nlicense: openrail++\n1: 2", {"license": "openrail++"}),
        ("base_model: [secret]\nlicense: [mit, cc-by-4.0]", {"license": ["mit", "cc-by-4.0"]}),
        (
            "license: other\nlicense_name: ours\nlicense_link: https://example.org/terms",
            {"license": "other", "license_name": "ours", "license_link": "https://example.org/terms"},
        ),
        (
            f"base_model: org/base\nbase_model_revision: {COMMITS[0]}\nlicense_link: /home/secret",
            {"base_model": "org/base", "base_model_revision": COMMITS[0]},
        ),
    ],
)
def test_a_folder_hands_on_its_licence_and_its_chat_templates_and_no_path(small, header, kept):
    save_encoder(start := small / "start")
    (start / "README.md").write_text(f"---\n{header}\n---\n")
    tokenizer = AutoTokenizer.from_pretrained(start)
    tokenizer.chat_template = {"default": "{{ messages }}", "tools": "{{ tools }}"}
    tokenizer.save_pretrained(start)
    assert main([*PLAIN, "model=start", "baseline=false"]) == 0
    card = ModelCard.load("run/model/README.md")
    assert {key: value for key, value in card.data.to_dict().items() if key[:3] in ("lic", "bas")} == kept
    assert "secret" not in card.content
    assert AutoTokenizer.from_pretrained("run/model").chat_template == tokenizer.chat_template
