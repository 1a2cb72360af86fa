"""A comparison's scores across seeds, and the setting that the development set recommends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from simreg.data.scoring import Metrics, metric_of
from simreg.runs.finished import Run, verdict_of
from simreg.runs.pipeline.grid import Setting
from simreg.verdict.estimate import Cell
from simreg.verdict.goal import USUAL_MAX_LOSS
from simreg.verdict.rule import Verdict
from simreg.verdict.sentences import summary


@dataclass(frozen=True)
class Row:
    name: str
    cells: dict[str, Cell]
    # None for the baseline, the bias model and the guide.
    setting: Setting | None = None


@dataclass(frozen=True)
class Comparison:
    development: str
    rows: list[Row]
    verdicts: dict[str, Verdict]
    advice: str

    @classmethod
    def of(
        cls,
        settings: Sequence[Setting],
        results: Sequence[Sequence[Run]],
        development: str,
        max_loss: float | None,
        allow_code: bool,
    ) -> Self:
        metrics = [[run.metrics for run in runs] for runs in results]
        verdicts = {
            setting.name: verdict.on(development)
            for setting, runs in zip(settings, results, strict=True)
            if (verdict := verdict_of(runs, allow_code))
        }
        rows = summarize(settings, metrics, development, results[0][0].metric)
        return cls(development, rows, verdicts, recommendation(verdicts, development, max_loss))


def summarize(
    settings: Sequence[Setting],
    results: Sequence[Sequence[Metrics]],
    development: str,
    metric: str = "accuracy",
) -> list[Row]:
    """The baseline, bias model and guide come first: once each, or once per setting that changes them."""
    rows: list[Row] = []
    for stage in ("baseline", "bias", "guide"):
        distinct: dict[str, tuple[Setting, dict[str, Cell]]] = {}
        for setting, runs in zip(settings, results, strict=True):
            if stage in runs[0]:
                cells = _cells(runs, stage, development, metric)
                distinct.setdefault(repr([cell.values.tolist() for cell in cells.values()]), (setting, cells))
        for setting, cells in distinct.values():
            rows.append(Row(stage if len(distinct) == 1 else f"{stage} of {setting.name}", cells))
    mains = zip(settings, results, strict=True)
    return rows + [
        Row(setting.name, _cells(runs, "main", development, metric), setting) for setting, runs in mains
    ]


def recommendation(verdicts: Mapping[str, Verdict], development: str, max_loss: float | None = None) -> str:
    """Of the settings that helped within the limit, the one that gains most. A challenge set has no say."""
    if not any(each.finding.has_hard_rows for each in verdicts.values()):
        return f"No recommendation: it takes a bias model that errs on some of {development}."
    limits = {
        name: next(limit for limit in (max_loss, each.max_loss, USUAL_MAX_LOSS) if limit is not None)
        for name, each in verdicts.items()
    }
    fit = [
        name
        for name, each in verdicts.items()
        if each.finding.has_hard_rows and each.helps_within(limits[name])
    ]
    if not fit:
        return f"No setting clearly helped within its limit on {development}: keep the baseline."
    best = max(fit, key=lambda name: verdicts[name].finding.net_gain.points)
    return (
        f"Recommended: {best}. Of the settings that helped and lost at most {limits[best]:g} points on "
        f"{development}, it has the largest net gain. {summary(verdicts[best])}"
    )


def _cells(runs: Sequence[Metrics], stage: str, development: str, metric: str) -> dict[str, Cell]:
    own, baseline = (
        [_accuracies(run[name], development, metric) for run in runs] for name in (stage, "baseline")
    )
    return {
        column: Cell(*(100 * np.array([seed[column] for seed in seeds]) for seeds in (own, baseline)))
        for column in own[0]
        if all(seed[column] is not None for seed in own)
    }


def _accuracies(scores: dict[str, dict], development: str, metric: str) -> dict[str, float | None]:
    """A planted development set's two forms appear as its aligned and conflicting parts."""
    columns = {}
    for name, each in scores.items():
        if not name.startswith(f"{development}/"):
            columns[name] = metric_of(each, metric)
        if metric == "worst_group":
            columns[f"{name} balanced"] = each["balanced_accuracy"]
        elif name == development:
            columns |= {
                f"{name} {part}": metric_of(each[part], metric)
                for part in ("aligned", "conflicting")
                if part in each
            }
    return columns
