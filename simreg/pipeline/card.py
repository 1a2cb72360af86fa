"""The model card, which goes wherever the model's folder is copied."""

import re
from pathlib import Path

from simreg.data.wording import printable
from simreg.pipeline.finished import Run
from simreg.storage.files import replacing
from simreg.storage.layout import CARD_FILE
from simreg.verdict.rule import Verdict

_HEADER = "---\nlibrary_name: transformers\npipeline_tag: text-classification\ntags: [simreg]\n---\n\n"


def write_card(run: Run, verdict: Verdict) -> None:
    recipe, bias = run.recipe, run.bias
    start = recipe["model"] if isinstance(recipe["model"], str) else "a new model"
    detail = bias.get("words") or bias.get("column") or bias.get("field")
    detail = ", ".join(detail) if isinstance(detail, list) else detail and _without_folders(detail)
    facts = {
        "Started from": _without_folders(start),
        "Trained on": _without_folders(recipe["data"]["train"]["path"]),
        "Shortcut": bias.get("kind", "none named") + f" ({detail})" * bool(detail),
        "Method": verdict.winner or recipe["method"]["name"],
        "Labels": ", ".join(run.labels),
    }
    warnings = (f"Warning: {each}" for each in verdict.warnings)
    paragraphs = [verdict.summary, " ".join(verdict.notes), verdict.advice, *warnings]
    with replacing(run.model("main") / CARD_FILE) as file:
        file.write(_HEADER * run.is_one_model + "# A text classifier from SimReg\n\n")
        file.write("".join(f"- {name}: {markdown_text(value)}\n" for name, value in facts.items()))
        file.write(
            "\n## Against its baseline\n\n" + "\n\n".join(map(markdown_text, filter(None, paragraphs))) + "\n"
        )


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(text))


def _without_folders(name: str) -> str:
    """A card is published, and the user's folders are nobody's business. A Hub name stays whole."""
    return "/".join(Path(name).parts[-2:]) if Path(name).expanduser().exists() else name
