"""model/, the folder that leaves the user's machine: checked against its scores, and with nothing private."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.special import expit

from simreg.classifier import Classifier
from simreg.data.edits import EDITS_KEY
from simreg.data.wording import markdown_text
from simreg.models.adapter import CLASSIFIER_FILE, CONFIG_FILE
from simreg.models.hub import Origin, origin_of
from simreg.models.last_layer import move_threshold
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.stage import Context
from simreg.stages.trained import Trained
from simreg.storage.files import read_json, write_json
from simreg.storage.layout import CARD_FILE, MODEL, STAGE_FILE, SUBTRACT_FILE
from simreg.verdict.rule import Verdict
from simreg.verdict.sentences import summary

# So many at random, and as many that the repair has moved most.
_ROWS_COMPARED = 16
# Of a logit, through a sigmoid. Other batches round otherwise.
_TOLERANCE = 0.01


def publish(recipe: Recipe, context: Context, verdict: Verdict | None, baseline_offsets: np.ndarray) -> None:
    """The main model or, where the verdict rejects that, the baseline. Call it on every rank."""
    is_repaired = verdict is None or verdict.is_accepted
    stage, task = context.trained["main" if is_repaired else "baseline"], context.task
    files, offsets = stage.files, baseline_offsets * (not is_repaired)

    def fill() -> Path:
        draft = files.new_draft()
        files.copy(stage.folder, draft, leaving_out=[STAGE_FILE, "logits-*.npy"])
        if offsets.any():
            move_threshold(task.model, draft, offsets)
        if is_repaired and recipe.trains_edits:
            lists = [each.to_json() for each in (*task.kept_edits, *task.data.edits)]
            _change(
                draft / "config.json", {EDITS_KEY: [x for at, x in enumerate(lists) if x not in lists[:at]]}
            )
        _drop_local_paths(draft)
        card = _card(recipe, stage, verdict, is_one_model=not (draft / SUBTRACT_FILE).exists())
        (draft / CARD_FILE).write_text(card, "utf-8")
        return draft

    draft = world.on_first(fill)
    _compare_answers(draft, stage, context, offsets)
    world.on_first(lambda: files.publish(draft, files.root / MODEL))


def _compare_answers(folder: Path, stage: Trained, context: Context, offsets: np.ndarray) -> None:
    examples = context.task.data.development
    scored = stage.logits(examples) + offsets
    moved = abs(scored - context.trained.get("baseline", stage).logits(examples)).max(axis=1)
    rows = np.union1d(
        np.random.default_rng(0).permutation(len(moved))[:_ROWS_COMPARED], moved.argsort()[-_ROWS_COMPARED:]
    )
    part = examples.take(rows)
    answered = Classifier.open(str(folder), part, allow_code=context.task.model.allow_code).outputs(part)
    difference = abs(expit(answered) - expit(scored[rows])).max()
    if difference > _TOLERANCE:
        raise RuntimeError(
            f"The saved {stage.name} model answers otherwise than the one that was scored, by "
            f"{difference:.3f}, so {MODEL}/ was not written."
        )


def _drop_local_paths(folder: Path) -> None:
    for file in folder.rglob(CONFIG_FILE):
        base = read_json(file)["base_model_name_or_path"]
        # A folder's card may name the model that it was tuned from, which is not the adapter's base.
        origin = origin_of(base) if "/snapshots/" in base or not Path(base).exists() else Origin()
        _change(file, {"base_model_name_or_path": origin.name, "revision": origin.revision})
    for file in folder.rglob(CLASSIFIER_FILE):
        _change(file, {"_name_or_path": ""})


def _change(file: Path, changes: dict) -> None:
    write_json(file, read_json(file) | changes)


def _card(recipe: Recipe, stage: Trained, verdict: Verdict | None, is_one_model: bool) -> str:
    """Of the verdict it has only the summary: the notes name groups, which are values from the data."""
    spec: Any = stage.spec
    origin = origin_of(spec.source) if spec.source else Origin()
    header = {"base_model": origin.name, "base_model_revision": origin.revision, "license": origin.licence}
    if is_one_model:
        header |= {"library_name": "transformers", "pipeline_tag": "text-classification"}
    facts = {
        "Base model": origin.name
        or ("a local model" if spec.source else "none, its weights were drawn at random"),
        "Revision": origin.revision or "not known",
        "Licence of the base model": origin.licence or "not stated",
        "Shortcut": recipe.bias.kind if recipe.bias else "none named",
        "Method": "none" if stage.name == "baseline" else (verdict and verdict.winner) or recipe.method.name,
        "Labels": ", ".join(spec.saved_labels or spec.labels),
    }
    stated = {key: value for key, value in header.items() if value} | {"tags": ["simreg"]}
    lines = ["---", yaml.safe_dump(stated).strip(), "---", "", "# A text classifier from SimReg", ""]
    lines += [f"- {name}: {markdown_text(value)}" for name, value in facts.items()]
    if verdict:
        kept = "" if verdict.is_accepted else "This is the baseline, because the repair was not accepted. "
        lines += ["", "## Against its baseline", "", markdown_text(kept + summary(verdict))]
    return "\n".join(lines) + "\n"
