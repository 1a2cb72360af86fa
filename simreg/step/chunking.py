"""Where to cut a batch: padding costs tokens, and each chunk costs launches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch


class Budget(NamedTuple):
    """The most that one chunk may hold."""

    tokens: float
    examples: float
    # What one more chunk costs, in padded tokens. None fills each chunk in turn.
    overhead: float | None = None

    @classmethod
    def suited_to(cls, device: torch.device, factor: int = 1) -> "Budget":
        """A CPU is at full speed on small chunks. A GPU idles between launches unless chunks are large."""
        return cls(768 * factor, math.inf, 96 * factor) if device.type == "cpu" else cls(8192, math.inf, 4096)


def plan_chunks(
    lengths: Sequence[int], budget: Budget, is_separable: bool, at_least: int = 0
) -> list[list[int]]:
    """The examples of each chunk, longest first. Examples that are not separable stay in one.

    The cheapest chunk that can run is repeated until there are `at_least` so many.
    """
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    runs = cut([lengths[row] for row in order], budget) if is_separable else [range(len(order))]
    dummy = order[-1:] if is_separable else order
    return [[order[place] for place in run] for run in runs] + [dummy] * (at_least - len(runs))


def cut(lengths: Sequence[int], budget: Budget) -> list[range]:
    """Consecutive runs of examples, each within the budget once padded, or else a single example."""
    ends = (
        _fullest(lengths, budget) if budget.overhead is None else _cheapest(lengths, budget, budget.overhead)
    )
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _fits(examples: int, longest: int, budget: Budget) -> bool:
    return examples == 1 or (examples * longest <= budget.tokens and examples <= budget.examples)


def _fullest(lengths: Sequence[int], budget: Budget) -> list[int]:
    ends, start, longest = [], 0, 0
    for row, length in enumerate(lengths):
        longest = max(longest, length)
        if not _fits(row + 1 - start, longest, budget):
            ends.append(row)
            start, longest = row, length
    return [*ends, len(lengths)]


def _cheapest(lengths: Sequence[int], budget: Budget, overhead: float) -> list[int]:
    """A shortest path over the places to cut. A chunk ends where the length changes, or where it is full."""
    count, widest = len(lengths), max(lengths)
    if _fits(count, widest, budget) and count * widest - sum(lengths) <= overhead:
        # No cut can pay. This is a GPU's usual batch, and it would idle through the search.
        return [count]
    changes = [row for row in range(1, count) if lengths[row] != lengths[row - 1]] + [count]
    # For each place that a cut can reach: the least cost up to it, and the cut before.
    best: dict[int, tuple[float, int]] = {0: (0, 0)}
    for start in range(count):
        if start not in best:
            continue
        longest, reached = 0, start
        for change in (change for change in changes if change > start):
            longest = max(longest, lengths[reached])
            room = max(min(budget.tokens // longest, budget.examples), 1)
            end = int(min(change, start + room))
            if end <= reached:
                break
            cost = best[start][0] + overhead + (end - start) * longest
            best[end] = min(best.get(end, (math.inf, 0)), (cost, start))
            reached = end
            if reached < change:
                break
    ends = [count]
    while previous := best[ends[-1]][1]:
        ends.append(previous)
    return ends[::-1]
