"""Tables that the terminal and the page both show."""

from collections.abc import Mapping
from typing import Any

from simreg.data.scoring import SHORTCUT_GROUPS
from simreg.verdict.intervals import signed
from simreg.verdict.rule import Verdict

Table = tuple[list[str], list[list[str]]]
_STAGES = {"baseline": "baseline", "main": "repaired"}


def group_tables(metrics: Mapping[str, Mapping[str, Any]], most_groups: int) -> dict[str, Table]:
    """Each group's own errors, for each evaluation set. Of too many groups, the worst are kept."""
    stages, tables = [stage for stage in _STAGES if stage in metrics], {}
    for name, scores in metrics["main"].items():
        groups = scores.get("groups", {}).get(SHORTCUT_GROUPS, {})
        worst = sorted(groups, key=lambda group: groups[group]["accuracy"])[:most_groups]
        rows = [
            [
                f"{group}: {_mistake(group, list(scores['f1']))}" + " (the worst)" * (group == worst[0]),
                f"{each['count']:,}" + " (tiny)" * each["tiny"],
                *(_errors(metrics[stage][name]["groups"][SHORTCUT_GROUPS][group]) for stage in stages),
            ]
            for group, each in groups.items()
            if group in worst
        ]
        if rows:
            tables[name] = (
                ["", "rows", *(_STAGES[stage] if len(stages) > 1 else "model" for stage in stages)],
                rows,
            )
    return tables


def candidate_table(verdict: Verdict) -> Table:
    def cells(name: str, share: float, gain: float, cost: float | None, result: str) -> list[str]:
        return [name, f"{share:.0%}", signed(gain), "-" if cost is None else signed(cost), result]

    gain = "gap closed (%)" if verdict.finding.metric == "closing" else "gain"
    return ["", "share", gain, "cost", "result"], [cells(**each) for each in verdict.candidates]


def _mistake(group: str, classes: list[str]) -> str:
    others = [name for name in classes if not group.startswith(f"{name}, ")]
    return f"called {others[0]}" if len(others) == 1 else "called something else"


def _errors(scores: Mapping[str, Any]) -> str:
    shares = (scores["accuracy"], *reversed(scores["interval"]))
    return "{:.0f} ({:.0f} to {:.0f})".format(*(100 * (1 - share) for share in shares))
