"""What to do after an audit."""

import shlex
from pathlib import Path

import yaml

from simreg.audit import SMALL_MODEL
from simreg.audit.api import Audit
from simreg.audit.recipe import bias_section, is_english, learning_rate
from simreg.audit.verdict import seen_in_words, shortcuts
from simreg.storage.files import replacing


def advise(audit: Audit, recipe_path: str | None) -> list[str]:
    """Writes the recipe if one was asked for, and says what to do next."""
    if bias_section(audit) is None:
        return ["No recipe was written."] if recipe_path else []
    advice = []
    if audit.named:
        aim = "To train against the named shortcut"
    elif found := shortcuts(audit):
        aim = f"To train against the shortcut in {seen_in_words(audit, found[0])}"
    else:
        advice.append("To name a shortcut, add --words A,B or --column NAME.")
        aim = "To train against whatever a weak model learns first, which may be the task itself"
    if not recipe_path or not audit.recipe:
        return [
            *advice,
            f"{aim}, {'leave out --phrases-only and ' * (not audit.models)}add --recipe FILE.yaml.",
        ]
    target = Path(recipe_path).expanduser()
    with replacing(target) as file:
        yaml.safe_dump(
            audit.recipe | {"output": f"runs/{target.stem}"}, file, sort_keys=False, allow_unicode=True
        )
    if audit.recipe["data"]["eval"].get("train") == audit.recipe["data"]["train"]:
        advice.append("The recipe scores the training rows; add held-out sets under data.eval.")
    command = f"simreg train {shlex.quote(str(target))}"
    if audit.model != SMALL_MODEL and is_english(audit.examples):
        output = shlex.quote(f"output=runs/{target.stem}-trial")
        trial = f"model={SMALL_MODEL} train.lr={learning_rate(SMALL_MODEL):g} {output}"
        advice.append(f"For a quick trial with a 2-layer BERT, add to the command below: {trial}")
    return [*advice, f"{aim}, run: {command}"]
