"""Everything that the page shows of one study. A section that cannot be made says why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from simreg.errors import InputError
from simreg.report.answer import find_answer
from simreg.report.figures import WIDTH, Picture, error_curves, trade_off_curves, training_curves
from simreg.report.scores import Focus, choose_focus, group_tables, score_table
from simreg.report.study import Study, studies_of
from simreg.report.texts import changed_answers, changed_examples, find_phrases, widest_copies
from simreg.runs.finished import Run, every_run_in
from simreg.support.console import say
from simreg.support.plots import GREY, colours_of, plot_confidence

Section = TypeVar("Section")
_QUICK_PHRASE_ROWS = 20_000
_MOST_GROUPS = 40


@dataclass(frozen=True)
class Missing:
    reason: str


class Chapter:
    """A quick one runs no model: it has only what training has computed already."""

    def __init__(self, study: Study, focus: Focus, quick: bool, properties: Sequence[str] = ()) -> None:
        # Editing words out leaves nothing that the probes could look for.
        may_run_models, quick = not quick, quick or study.run.trains_edits
        self.study, self.quick = study, quick
        self._told: set[str] = set()
        self.answer = answer = find_answer(study, focus)
        others = [model for model in study.models if model.stage != "main"]
        colours = {
            **colours_of(model.name for model in (*study.mains, *others)),
            **{model.name: GREY for model in others if model.name == "baseline"},
        }
        self.scores = score_table(study)
        self.groups = group_tables(answer.leader.run.metrics, _MOST_GROUPS)
        self.trade_offs = trade_off_curves(study, focus, colours)
        self.errors = error_curves(answer.leader.run, answer.verdict)
        self.phrases: Any = None
        if study.run.bias.get("kind") != "lexical-overlap" and not study.run.trains_edits:
            self.phrases = self._attempt(find_phrases, study, _QUICK_PHRASE_ROWS if quick else None)
        self.splits = _splits(study)
        self.curves = training_curves(study, colours)
        self.examples = {
            (main, part): self._attempt(changed_examples, study, main, part)
            for main in sorted(study.mains, key=lambda main: main is not answer.leader)
            for part in focus.pair
            if self.scores and "accuracy" in main.run.metrics["main"][part.set] and not main.run.is_plain
        }
        is_edited = study.run.trains_edits
        self.changed = self._attempt(changed_answers, study) if is_edited else None
        self.copies = self._attempt(widest_copies, study, may_run_models) if is_edited else None
        self.heatmaps: Any = None
        self.probes: Any = None
        self.recoveries: Any = None
        if not quick:
            # Here, so that the end of training does not wait for scikit-learn to load.
            from simreg.report import inside

            self.heatmaps = self._attempt(inside.draw_heatmaps, study, answer)
            self.probes = self._attempt(inside.run_probes, study, answer, properties, colours)
            self.recoveries = self._attempt(inside.run_recoveries, study, answer)

    @classmethod
    def of_run(cls, run: Run, allow_code: bool, quick: bool) -> Self:
        study = Study([run], allow_code)
        return cls(study, choose_focus(study, None), quick)

    @property
    def quotes_texts(self) -> bool:
        sections = (self.phrases, self.changed, self.copies, *self.examples.values())
        return any(each and not isinstance(each, Missing) for each in sections)

    @property
    def verdicts(self) -> list[str]:
        return [line for each in (self.probes, self.recoveries) for line in getattr(each, "verdicts", ())]

    @property
    def pictures(self) -> list[Picture]:
        measured = (self.heatmaps, self.probes, self.recoveries)
        return [
            *self.trade_offs,
            *self.errors,
            *(picture for _, picture in self.splits),
            *self.curves,
            *(picture for each in measured for picture in getattr(each, "pictures", ())),
        ]

    def _attempt(self, make: Callable[..., Section], *arguments: Any) -> Section | Missing:
        try:
            return make(*arguments)
        except InputError as error:
            if str(error) not in self._told and not self.quick:
                say(f"left out of the report: {error}")
                self._told.add(str(error))
            return Missing(str(error))


def chapters_of(
    paths: Sequence[str], challenge: str | None, quick: bool, properties: Sequence[str], allow_code: bool
) -> list[Chapter]:
    """One for each set of data that the runs and comparisons at these paths were trained on."""
    focuses = {study: choose_focus(study, challenge) for study in studies_of(every_run_in(paths), allow_code)}
    return [Chapter(study, focus, quick, properties) for study, focus in focuses.items()]


def _splits(study: Study) -> list[tuple[dict[str, Any], Picture]]:
    """Once for each way in which the settings split the training set."""
    distinct: dict[str, tuple[str, dict[str, Any]]] = {}
    for main in study.mains:
        split = main.run.split
        if split:
            distinct.setdefault(repr(split), (main.name, split))
    title = "Confidence of the bias model on the training set"
    return [
        (
            split,
            Picture(
                "confidence",
                f"{title}, for {name}" if len(distinct) > 1 else title,
                plot_confidence(split, WIDTH),
            ),
        )
        for name, split in distinct.values()
    ]
