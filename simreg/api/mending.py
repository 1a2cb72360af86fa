"""The recipe for mending a trained classifier: its shortcut, and the steps and rates that suit that."""

import math
import time
from typing import Any

import numpy as np

from simreg.bias.base import EDIT_KINDS
from simreg.data.edits import Swap
from simreg.data.scoring import TINY_GROUP
from simreg.data.source import source_of
from simreg.diagnosis.audit.api import find_shortcuts
from simreg.diagnosis.audit.recipe import NEW_WEAK_MODEL, as_written, bias_section
from simreg.diagnosis.audit.verdict import seen_in_words, shortcuts
from simreg.errors import InputError
from simreg.methods.contest.sets import Sets
from simreg.models.classifier import is_two_models
from simreg.models.head import has_sigmoids, labels_of, with_stated_labels
from simreg.models.hub import located
from simreg.models.pretrained import Checkpoint, skeleton
from simreg.models.spec import fast_paths_for, logits_of
from simreg.models.stack import stack_of
from simreg.runs.pipeline.run import Pipeline
from simreg.support.console import say
from simreg.support.ranks import world
from simreg.support.wording import count_of, excerpt
from simreg.verdict.goal import USUAL_MAX_LOSS

_STEPS, _SWAP_STEPS, _BATCH = 200, 120, 32
# At a width of 768. Narrower models take a rate that is higher in proportion.
_RATE, _WIDTH = 3e-5, 768
_MOST_TOP_LAYERS = 4
# These bias models start from nothing, and are cheap enough for whole epochs.
_OWN_TRAINING: dict[str, dict[str, Any]] = {
    "lexical-overlap": {"train": {"max_steps": None, "epochs": 2}},
    "weak-model": NEW_WEAK_MODEL,
}
_LEAST_COUNTER_EXAMPLES = 5
_TIMED_ROWS = 32
_STRETCH_TOKENS = 14


def mending_recipe(given: dict[str, Any], allow_code: bool) -> dict[str, Any]:
    """`given` has `baseline`, `data` and `output`. Whatever else it sets stays as it is."""
    if is_two_models(given["baseline"]):
        raise InputError(f"{given['baseline']} holds two models, and only one can be mended.")
    config = Checkpoint(located(given["baseline"], allow_code), allow_code).open()[0]
    depth, width = len(stack_of(skeleton(config, allow_code))), getattr(config, "hidden_size", _WIDTH)
    bias = given.get("bias") or {}
    bias = {"kind": bias} if isinstance(bias, str) else bias
    if "kind" not in bias:
        bias = _audited(given["data"]["train"]) | bias
    rate, edits = float(f"{_RATE * _WIDTH / width:.1g}"), bias["kind"] in EDIT_KINDS
    train = {
        "max_steps": _SWAP_STEPS if edits and "phrases" not in bias else _STEPS,
        "batch_size": _BATCH,
        "lr": rate,
        "dropout": 0,
    }
    # Words are told apart in the lowest layers.
    if depth > 2 and not (given.get("lora") or edits):
        train["top_layers"] = min(math.ceil(depth / 2), _MOST_TOP_LAYERS)
    if "epochs" in (own := given.get("train") or {}):
        del train["max_steps"]
    method = given.get("method") or {}
    chosen = {
        "bias": {"kind": bias["kind"]} | _OWN_TRAINING.get(bias["kind"], {}) | bias,
        "method": {"name": "auto"} | method if isinstance(method, dict) else method,
        "train": train | own,
    }
    defaults = {"max_loss": USUAL_MAX_LOSS} | (
        {"metric": "worst_group"} if bias["kind"] in ("words", "column") and not given.get("reduce") else {}
    )
    return given | {key: given.get(key, value) for key, value in defaults.items()} | chosen


def with_outputs_of(model: str, source: Any, allow_code: bool) -> Any:
    """A multi-label model's outputs are the label columns, unless the source names its own."""
    if is_two_models(model) or source_of(source).columns.label:
        return source
    config = with_stated_labels(Checkpoint(located(model, allow_code), allow_code).open()[0])
    if not has_sigmoids(config) or config.num_labels == 1:
        return source
    return as_written(source_of(source).with_columns(label=labels_of(config)))


def announce(pipeline: Pipeline) -> None:
    """Says what the data cannot do, and how long the rest will take."""
    data, labels = pipeline.runner.task.data, pipeline.runner.task.labels
    chooses = Sets(data, labels, pipeline.goal, pipeline.runner.task.has_sigmoids).chooses
    if data.groups_of and not pipeline.recipe.reduce:
        groups = data.groups(data.train)
        if groups.counts.min() < _LEAST_COUNTER_EXAMPLES:
            raise InputError(
                f"{data.train.name} has {_fewest(groups.counts, groups.names)}, too few to cure the "
                "shortcut. Add such rows. For words that should never change the answer, "
                "--swap and --ignore need none."
            )
        groups = data.groups(data.development)
        judging = np.bincount(groups.ids[~chooses], minlength=len(groups.names))
        if judging.min() < TINY_GROUP:
            say(
                f"warning: {_fewest(judging, groups.names)} will judge the model, so only a large gain can "
                f"show. It takes about {2 * TINY_GROUP} such rows in {data.development.name}."
            )
    say(
        f"This should take about {count_of(max(round(_seconds(pipeline, chooses.sum()) / 60), 1), 'minute')}."
    )


def _fewest(counts: np.ndarray, names: tuple[str, ...]) -> str:
    return f"only {count_of(counts.min(), 'row')} of '{excerpt(names[counts.argmin()], 80)}'"


def _audited(source: Any) -> dict[str, Any]:
    if source_of(source).columns.outputs:
        raise InputError(
            "With several labels, name the shortcut with --words, --swap, --ignore or bias.kind=."
        )
    audit = find_shortcuts(source, eval={})
    bias = bias_section(audit)
    if bias is None:
        raise InputError(
            f"The audit finds no shortcut in {audit.examples.name}, so there is nothing to train against. If "
            "you know of one, name it with --words or bias.kind=. For words that should never change the "
            "answer, use --swap or --ignore."
        )
    found = [seen_in_words(audit, each) for each in shortcuts(audit)]
    if found:
        first, *rest = found
        others = f" It also finds one in {' and '.join(rest)}, which bias.kind= can name." if rest else ""
        say(f"The audit finds a shortcut in {first}.{others}")
    else:
        say(
            "warning: with one text in a row, the audit cannot tell a shortcut from the task, so this trains "
            "against whatever a weak model learns first. Name the shortcut with --words if you can."
        )
    return {key: value for key, value in bias.items() if key in ("kind", "field")}


def _seconds(pipeline: Pipeline, choosing_rows: int) -> float:
    """From the time of one pass over a few rows, and a count of the passes that a usual run makes."""
    task, train = pipeline.runner.task, pipeline.recipe.train
    collator, model = task.model.collator(task.data.train), task.model.build(None).to(world.device()).eval()
    middle = len(collator.lengths) // 2
    inputs = collator(
        np.argsort(collator.lengths)[max(middle - _TIMED_ROWS // 2, 0) : middle + _TIMED_ROWS // 2]
    )
    with fast_paths_for(model, collator).applied():
        for _ in range(2):
            started = time.perf_counter()
            logits_of(model, inputs).cpu()
    per_token = (time.perf_counter() - started) / inputs["input_ids"].numel()
    top = (train.top_layers or task.model.depth) / task.model.depth
    trained = (train.max_steps or 0) * train.batch_size or train.epochs * len(collator.lengths)
    scored = sum(task.model.collator(each).lengths.sum() for each in task.data.evals.values())
    if pipeline.recipe.trains_edits:
        # Trials, a training, a teacher and the copies. Swaps are made in short stretches of text.
        is_short = all(isinstance(each, Swap) for each in task.data.edits) and len(task.model.fields) == 1
        tokens = _STRETCH_TOKENS if is_short else collator.lengths.mean()
        return float(per_token * (tokens * (7 * trained + 6000) + 3 * scored)) / world.size()
    # Trials and one full training are about two and a half trainings, each of which is three passes.
    rows = 7.5 * top * trained + (1 - top) * min(1.5 * trained, len(collator.lengths))
    rows += 8 * top * choosing_rows
    return float(per_token * (rows * collator.lengths.mean() + (1 + top) * scored)) / world.size()
