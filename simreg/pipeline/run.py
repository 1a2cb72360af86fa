"""A recipe from start to finish: baseline, bias model, split, guide, main model, scores, verdict."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simreg.bias.base import Bias
from simreg.bias.split import Split
from simreg.console import say
from simreg.errors import InputError
from simreg.methods.base import Evidence
from simreg.pipeline.inputs import describe, open_task, read_data
from simreg.pipeline.judging import judge
from simreg.pipeline.main_model import make_main_model
from simreg.pipeline.run_folder import RunFolder, default_precision, read_run
from simreg.pipeline.scores import Metrics, bias_logits_by_set, conflicting_rows, score_stages
from simreg.plots import plot_confidence
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.runner import Stages, fingerprint
from simreg.stages.task import Data, Task
from simreg.storage.files import write_json
from simreg.storage.layout import HISTOGRAM_FILE, SPLIT_FILE, VERDICT_FILE
from simreg.training.ds_config import DeepSpeedConfig


@world.joined()
def run_recipe(
    recipe: Recipe,
    *,
    reuse: Sequence[Path] = (),
    overwrite: bool = False,
    allow_code: bool = False,
    data: Data | None = None,
) -> Metrics:
    """`data` spares reading and describing the recipe's files again."""
    for run in reuse:
        read_run(run)
    if data is None:
        describe(data := read_data(recipe))
    task, deepspeed = check_recipe(recipe, data, allow_code)
    inputs = {"data.train": data.train.fingerprint, "deepspeed": fingerprint(deepspeed.entries)}
    inputs |= {f"data.eval.{name}": examples.fingerprint for name, examples in data.evals.items()}
    if recipe.bias and (outside := recipe.bias.outside_inputs(task)) is not None:
        inputs["bias"] = fingerprint(outside)

    with RunFolder(Path(recipe.output).expanduser()) as folder:
        recipe = folder.recipe_to_follow(recipe, inputs, allow_code)
        if finished := world.on_first(lambda: folder.claim(recipe, inputs, overwrite, allow_code)):
            say(f"{folder.path} has finished already.")
            return finished
        if deepspeed.precision == "bf16" and world.device().type == "cuda" and not world.gpu_has_bf16():
            say("warning: this GPU only emulates bf16, which is slower than float32. Set precision to fp16.")
        stages = Stages(task, recipe.train, deepspeed, folder.path, reuse)
        if recipe.baseline:
            stages.train("baseline")
        evidence = (
            _find_bias(recipe.bias, stages, folder.path) if recipe.bias else Evidence(stages, None, None)
        )
        bias_logits = bias_logits_by_set(stages, recipe.bias)
        make_main_model(recipe, evidence, bias_logits, folder.path)
        conflicting = conflicting_rows(task, bias_logits)
        metrics = score_stages(stages, conflicting)

        def finish() -> None:
            if "baseline" in metrics:
                entries = recipe.model_dump(mode="json")
                verdict = judge(folder.path, entries, task.data, task.labels, conflicting, evidence.warnings)
                write_json(folder.path / VERDICT_FILE, verdict.to_json())
            folder.finish(metrics, [each.folder for each in stages.trained.values()])

        world.on_first(finish)
    return metrics


def check_recipe(recipe: Recipe, data: Data, allow_code: bool) -> tuple[Task, DeepSpeedConfig]:
    default = default_precision(Path(recipe.output).expanduser())
    deepspeed = DeepSpeedConfig.open(recipe.deepspeed, recipe.precision, default)
    deepspeed.resolve(recipe.train, world.size())
    if deepspeed.stage == 3 and getattr(recipe.method, "target", None) == "gradients":
        raise InputError(
            "ZeRO-3 cannot take the second derivative that method.target: gradients needs. "
            "Use deepspeed=zero2."
        )
    return open_task(recipe, data, allow_code), deepspeed


def _find_bias(bias: Bias, stages: Stages, output: Path) -> Evidence:
    task = stages.task
    model = bias.fit(stages)
    probabilities = np.asarray(bias.probabilities(stages, model), dtype=np.float64)
    shape = (len(task.data.train), len(task.labels))
    if (
        probabilities.shape != shape
        or not (probabilities >= 0).all()
        or not np.allclose(probabilities.sum(1), 1, atol=1e-3)
    ):
        raise InputError(
            f"The bias kind '{bias.kind}' must give {shape} probabilities, each row summing to 1."
        )
    split = Split.at(probabilities, task.gold, bias.threshold)
    summary = split.summary(task.labels)
    world.on_first(lambda: write_json(output / SPLIT_FILE, summary))
    world.on_first(lambda: plot_confidence(summary).savefig(output / HISTOGRAM_FILE))
    shares = ", ".join(f"{label} {share:.0%}" for label, share in summary["biased_share"].items())
    counts = f"{summary['biased']:,} of {summary['count']:,}"
    say(f"split: {counts} rows are biased at {split.threshold:.3g} ({shares})")
    if task.data.clean_train is None and not split.biased.all():
        for index in split.starved_classes():
            say(
                f"warning: the unbiased part has almost no '{task.labels[index]}' rows. Raise bias.threshold."
            )
    evidence, baseline = Evidence(stages, model, split), stages.trained.get("baseline")
    if model and baseline and model.key == baseline.key and not task.data.counterparts:
        evidence.warn(
            "the bias model is the baseline itself, so any other model will seem to gain on the "
            "bias-conflicting rows. Weaken it with bias.model or bias.train."
        )
    return evidence
