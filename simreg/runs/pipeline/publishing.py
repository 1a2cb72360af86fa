"""model/ and main/, which may be published: checked against their scores, and with nothing private."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from simreg.data.edits import EDITS_KEY
from simreg.data.logits import probabilities
from simreg.models.adapter import CLASSIFIER_FILE, CONFIG_FILE
from simreg.models.classifier import Classifier
from simreg.models.hub import Origin, origin_of
from simreg.models.last_layer import move_threshold
from simreg.runs.recipes.schema import Recipe
from simreg.support.ranks import world
from simreg.support.storage.files import json_text, read_json
from simreg.support.storage.layout import CARD_FILE, MODEL, STAGE_FILE, SUBTRACT_FILE
from simreg.support.wording import markdown_text
from simreg.training.stages.stage import Context
from simreg.training.stages.task import Task
from simreg.training.stages.trained import Trained
from simreg.verdict.rule import Verdict
from simreg.verdict.sentences import summary

# So many at random, and as many that the repair has moved most.
_ROWS_COMPARED = 16
# Of a probability. Other batches round otherwise, and a GPU scores in fp16.
_TOLERANCE = 0.02


def publish(recipe: Recipe, context: Context, verdict: Verdict | None, baseline_offsets: np.ndarray) -> None:
    """model/ is the main model or, where the verdict rejects that, the baseline. Call it on every rank."""
    main, task = context.trained["main"], context.task
    is_accepted = verdict is None or verdict.is_accepted
    stage, files = main if is_accepted else context.trained["baseline"], main.files
    offsets = 0 * baseline_offsets if is_accepted else baseline_offsets

    def fill() -> Path:
        for name, content in _public_files(recipe, main, verdict, task).items():
            with files.writing(main.folder / name) as file:
                file.write_text(content, "utf-8")
        draft = files.new_draft()
        files.copy(stage.folder, draft, leaving_out=[STAGE_FILE, "logits-*.npy"])
        if offsets.any():
            move_threshold(task.model, draft, offsets)
        for name, content in _public_files(recipe, stage, verdict, task).items():
            (draft / name).write_text(content, "utf-8")
        return draft

    draft = world.on_first(fill)
    _compare_answers(draft, stage, context, offsets)
    if not is_accepted:
        _compare_answers(main.folder, main, context, 0 * offsets)
    world.on_first(lambda: files.publish(draft, files.root / MODEL))


def _public_files(recipe: Recipe, stage: Trained, verdict: Verdict | None, task: Task) -> dict[Path, str]:
    """By place in the stage's folder, the files to write anew: without paths, with the lists, and a card."""
    changes: dict[Path, dict[str, Any]] = {}
    for file in stage.files.within(stage.folder):
        if file.name == CONFIG_FILE:
            changes[file] = _public_base(read_json(file))
        elif file.name == CLASSIFIER_FILE:
            changes[file] = {"_name_or_path": ""}
    if stage.name == "main" and recipe.trains_edits:
        lists = [each.to_json() for each in (*task.kept_edits, *task.data.edits)]
        changes[stage.folder / "config.json"] = {
            EDITS_KEY: [x for at, x in enumerate(lists) if x not in lists[:at]]
        }
    texts = {
        file.relative_to(stage.folder): json_text(read_json(file) | each) for file, each in changes.items()
    }
    return texts | {Path(CARD_FILE): _card(recipe, stage, verdict)}


def _public_base(adapter: Mapping[str, Any]) -> dict[str, Any]:
    base = adapter["base_model_name_or_path"]
    # A folder's card may name the model that it was tuned from, which is not the adapter's base.
    origin = origin_of(base) if base and ("/snapshots/" in base or not Path(base).exists()) else Origin()
    return {"base_model_name_or_path": origin.name, "revision": adapter.get("revision") or origin.revision}


def _compare_answers(folder: Path, stage: Trained, context: Context, offsets: np.ndarray) -> None:
    examples = context.task.data.development
    scored = stage.logits(examples) + offsets
    moved = abs(scored - context.trained.get("baseline", stage).logits(examples)).max(axis=1)
    rows = np.union1d(
        np.random.default_rng(0).permutation(len(moved))[:_ROWS_COMPARED], moved.argsort()[-_ROWS_COMPARED:]
    )
    part = examples.take(rows)
    answered = Classifier.open(str(folder), part, allow_code=context.task.model.allow_code).outputs(part)
    first, second = (probabilities(each, context.task.has_sigmoids) for each in (answered, scored[rows]))
    difference = abs(first - second).max()
    if difference > _TOLERANCE:
        raise RuntimeError(
            f"The saved {stage.name} model answers otherwise than the one that was scored, by "
            f"{difference:.3f}, so {MODEL}/ was not written."
        )


def _card(recipe: Recipe, stage: Trained, verdict: Verdict | None) -> str:
    """Of the verdict it has only the summary: the notes name groups, which are values from the data."""
    spec: Any = stage.spec
    origin = origin_of(spec.source) if spec.source else Origin()
    header = {"base_model": origin.name, "base_model_revision": origin.revision, **origin.licence}
    if not (stage.folder / SUBTRACT_FILE).exists():
        header |= {"library_name": "transformers", "pipeline_tag": "text-classification"}
    terms = (x for each in origin.licence.values() for x in ([each] if isinstance(each, str) else each))
    facts = {
        "Base model": origin.name
        or ("a local model" if spec.source else "none, its weights were drawn at random"),
        "Revision": origin.revision or "not known",
        "Licence of the base model": ", ".join(terms) or "not stated",
        "Shortcut": recipe.bias.kind if recipe.bias else "none named",
        "Method": "none" if stage.name == "baseline" else (verdict and verdict.winner) or recipe.method.name,
        "Labels": ", ".join(spec.saved_labels or spec.labels),
    }
    stated = {key: value for key, value in header.items() if value} | {"tags": ["simreg"]}
    lines = ["---", yaml.safe_dump(stated).strip(), "---", "", "# A text classifier from SimReg", ""]
    lines += [f"- {name}: {markdown_text(value)}" for name, value in facts.items()]
    if verdict:
        which = "This is the baseline, because" if stage.name == "baseline" else "Use it with care, because"
        start = "" if verdict.is_accepted else f"{which} the new model was not accepted. "
        lines += ["", "## Against its baseline", "", markdown_text(start + summary(verdict, is_public=True))]
    return "\n".join(lines) + "\n"
