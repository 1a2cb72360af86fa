"""The whole audit as one function, and what it returns."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from simreg.data.examples import Examples
from simreg.data.groups import column_names
from simreg.data.labels import labels_to_tell_apart
from simreg.data.reader import read_and_describe, read_examples, with_settings_of
from simreg.data.source import DataSource, source_of
from simreg.data.words import sentences_of
from simreg.diagnosis.audit import SAMPLE_ROWS, SMALL_MODEL
from simreg.diagnosis.audit.findings import Findings, eval_set, give_aways, shared_rows, telling_columns
from simreg.diagnosis.audit.links import NamedShortcut, shifts
from simreg.diagnosis.audit.phrases import PhraseMatrix, is_unspaced
from simreg.diagnosis.audit.recipe import (
    bias_section,
    is_development,
    is_english,
    learning_rate,
    model_for,
    recipe_for,
    short_names,
)
from simreg.diagnosis.audit.results import EvalSet, Folds
from simreg.diagnosis.audit.tables import tables_of
from simreg.diagnosis.audit.verdict import seen_in_words, sees, shortcuts, verdict
from simreg.errors import InputError
from simreg.support.console import say
from simreg.support.storage.files import replacing
from simreg.support.tables import element
from simreg.support.wording import printable


class EvalSetError(InputError):
    """The fault is in an evaluation set, not in the audited data."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Findings):
    """Prints as `simreg audit` does. `to_dict()` and `recipe` are for programs; the fields are internal."""

    source: DataSource
    eval_sources: Mapping[str, DataSource]
    model: str
    lr: float

    @cached_property
    def recipe(self) -> dict[str, Any] | None:
        """A recipe's keys but `output`, or None without a shortcut. A table in memory has no `path` there."""
        return recipe_for(self, self.source, self.eval_sources, self.model, self.lr)

    def to_dict(self) -> dict[str, Any]:
        found = [sees(self, model) for model in shortcuts(self)]
        return {**self.as_json(), "shortcuts": found, "verdict": "\n".join(verdict(self))}

    def __repr__(self) -> str:
        lines = [line for table in tables_of(self) for line in (table.title, *table.lines())]
        return "\n".join(map(printable, [*lines, "Verdict", *verdict(self)]))

    def _repr_html_(self) -> str:
        parts = [table.html() for table in tables_of(self)]
        parts += [element("h4", "Verdict"), *(element("p", paragraph) for paragraph in verdict(self))]
        # The classes keep a notebook from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def find_shortcuts(
    data: Any,
    *,
    eval: Any = None,
    words: Sequence[str] | str | os.PathLike[str] | None = None,
    column: str | Sequence[str] | None = None,
    field: str | None = None,
    ngrams: Sequence[int] | None = None,
    top: int = 10,
    phrases_only: bool = False,
    sample: int = SAMPLE_ROWS,
    seed: int = 0,
    model: str | None = None,
    lr: float | None = None,
    **reading: Any,
) -> Audit:
    """Audits a path, a pandas DataFrame or a `datasets.Dataset`.

    `eval` is one more such set, a list of them, or a mapping from names to them. `words` (a list, or a word
    file) or `column` (one or several) names a shortcut. `model` and `lr` go into the recipe, and by default
    suit the language. Other keywords, such as `columns` and `split`, say how to read `data`, as in a recipe.
    """
    if words is not None and column is not None:
        raise InputError("Name the shortcut by words or by a column, not both.")
    for name, value, least in (("top", top, 1), ("sample", sample, 10), ("seed", seed, 0)):
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    keep = [] if column is None else column_names(column)
    source = source_of(data, **reading)
    examples = read_and_describe(source, default_split="train", keep=keep)
    source, role = source.model_copy(update={"split": examples.split}), examples.field_role(field)
    labels_to_tell_apart(examples)
    if "weight" in examples.table.column_names:
        say("  the audit counts every row once, whatever its weight")
    eval_sources, evals = _read_evals(examples, source, _sources_by_name(eval), keep)

    named = NamedShortcut.of_column(examples, evals, keep if keep[1:] else keep[0]) if keep else None
    if words is not None:
        given = os.fspath(words) if isinstance(words, os.PathLike) else words
        named = NamedShortcut.of_words(examples, evals, given, role)
    unspaced = is_unspaced(examples, role)
    if ngrams is None:
        ngrams = [2, 3, 4] if unspaced else [1, 2] if len(examples.fields) == 1 else [2]
    matrix = PhraseMatrix.of_field(examples, role, ngrams, cut=sentences_of)
    phrases = give_aways(examples, role, ngrams, top, evals, matrix)
    shifted = {name: shifts(examples, role, matrix, other, top) for name, other in evals.items()}
    del matrix
    models, columns = {}, {}
    if not phrases_only:
        # scikit-learn takes a second to load.
        from simreg.diagnosis.audit.cheap_models import cheap_models

        roles = examples.roles
        folds = {each: Folds.by_text(examples.texts_of(each), sample, seed) for each in roles}
        models, columns = cheap_models(examples, evals, folds), telling_columns(source, examples, folds[role])
    return Audit(
        examples,
        evals,
        role,
        ngrams,
        phrases,
        models,
        shifts=shifted,
        columns=columns,
        shared_rows=shared_rows(examples, evals),
        named=named,
        unspaced=unspaced,
        source=source,
        eval_sources=eval_sources,
        model=(model := model or model_for(examples)),
        lr=lr or learning_rate(model),
    )


def _sources_by_name(given: Any) -> dict[str, DataSource]:
    if isinstance(given, Mapping) and "path" not in given:
        return {str(name): source_of(each) for name, each in given.items()}
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    sources = [source_of(each) for each in listed]
    return dict(zip(short_names(sources), sources, strict=True))


def _read_evals(
    examples: Examples, source: DataSource, given: Mapping[str, DataSource], keep: Sequence[str]
) -> tuple[dict[str, DataSource], dict[str, EvalSet]]:
    """Those that are given, or else the other splits that the data's `split` column names."""
    splits = sorted(
        set(examples.splits) - {examples.split}, key=lambda name: (not is_development(name), name)
    )
    own = [source.model_copy(update={"split": split}) for split in splits]
    sources, evals = {}, {}
    for name, other in (given or dict(zip(short_names(own), own, strict=True))).items():
        try:
            other = with_settings_of(source, other)
            found = eval_set(examples, read_examples(other, keep=keep))
        except InputError as error:
            if given:
                raise EvalSetError(str(error)) from None
            say(printable(f"The split {name} is not used: {error}"))
            continue
        say(found.examples.describe() + (f"\n  {folding}" if (folding := found.match.describe()) else ""))
        sources[name], evals[name] = other, found
    return sources, evals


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
            f"{aim}, {'' if audit.models else 'leave out --phrases-only and '}add --recipe FILE.yaml.",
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
