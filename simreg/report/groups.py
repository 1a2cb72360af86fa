"""The groups of a named shortcut, before and after, as tables for the terminal and the page."""

from collections.abc import Mapping
from typing import Any

from simreg.data.scoring import SHORTCUT_GROUPS

_FIGURES = {
    "recall": ("accuracy", "interval"),
    "false positives": ("false_positive_rate", "false_positive_interval"),
}


def group_tables(
    metrics: Mapping[str, Mapping[str, Any]], most_groups: int
) -> dict[str, tuple[list[str], list[list[str]]]]:
    """Headings and rows for each evaluation set. Of too many groups, the main model's worst are kept."""
    stages, tables = [stage for stage in ("baseline", "main") if stage in metrics], {}
    headings = ["", "rows", *(f"{stage} {figure}" for figure in _FIGURES for stage in stages)]
    for name, scores in metrics["main"].items():
        groups = scores["groups"].get(SHORTCUT_GROUPS, {})
        worst = sorted(groups, key=lambda group: groups[group]["accuracy"])[:most_groups]
        rows = [
            [
                group + " (tiny)" * each["tiny"],
                f"{each['count']:,}",
                *(
                    _with_interval(metrics[stage][name]["groups"][SHORTCUT_GROUPS][group], *keys)
                    for keys in _FIGURES.values()
                    for stage in stages
                ),
            ]
            for group, each in groups.items()
            if group in worst
        ]
        if rows:
            tables[name] = headings, rows
    return tables


def _with_interval(scores: Mapping[str, Any], figure: str, interval: str) -> str:
    if scores[figure] is None:
        return "-"
    return "{:.0f} ({:.0f}-{:.0f})".format(*(100 * share for share in (scores[figure], *scores[interval])))
