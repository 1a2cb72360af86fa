"""Whatever was public in a release still works. `surface.py` recorded it from each release's code."""

import json
from pathlib import Path

import pytest

from tests.promises.surface import PARTS, REQUIRED

RELEASES = [json.loads(file.read_text()) for file in sorted(Path(__file__).parent.glob("surface-*.json"))]
# Differences that change nothing for a released use.
HARMLESS = {
    # None defers to the recipe's `max_loss`, which no released recipe has, and then to 1.5.
    "simreg compare: --max-loss defaults to None, not 1.5",
    # None is 2 for pairs of spaced text. Single texts get their words as well.
    "simreg audit: --ngrams defaults to None, not [2]",
    # The audit trains the same model as before. Its recipe, which is advice, names one to ship.
    "simreg audit: --model defaults to None, not 'google/bert_uncased_L-2_H-128_A-2'",
    "simreg:find_shortcuts: model defaults to None, not 'google/bert_uncased_L-2_H-128_A-2'",
}


def breaks(released, present):
    """Each way in which a use of the released surface would now fail, or mean something else."""
    for name, parameters in released.items():
        if name not in present:
            yield f"{name} is gone"
            continue
        for parameter, now in present[name].items():
            if now["default"] == REQUIRED and parameter not in parameters:
                yield f"{name}: {parameter} is new and required"
        for parameter, then in parameters.items():
            if (now := present[name].get(parameter)) is None:
                yield f"{name}: {parameter} is gone"
            else:
                yield from (f"{name}: {parameter} {change}" for change in _changes(then, now))


def _changes(then, now):
    if then["default"] not in (REQUIRED, now["default"]):
        yield f"defaults to {now['default']!r}, not {then['default']!r}"
    if "position" in then and then["position"] != now.get("position"):
        yield "has moved"
    if (then.get("nargs"), now.get("nargs")) not in {(then.get("nargs"),) * 2, (None, "?"), ("+", "*")}:
        yield "takes another number of values"
    if "choices" in now and (
        lost := [each for each in then.get("choices", ()) if each not in now["choices"]]
    ):
        yield f"no longer takes {lost}"


@pytest.mark.parametrize("part", PARTS)
def test_the_released_surface_holds(part):
    present = PARTS[part]()
    assert sorted({each for release in RELEASES for each in breaks(release[part], present)} - HARMLESS) == []


@pytest.mark.parametrize(
    ("present", "complaint"),
    [
        ({}, "f is gone"),
        ({"f": {}}, "f: x is gone"),
        ({"f": {"x": {"default": "b", "position": 0}}}, "f: x defaults to 'b', not 'a'"),
        ({"f": {"x": {"default": "a"}}}, "f: x has moved"),
        ({"f": {"x": {"default": "a", "position": 0, "nargs": 2}}}, "f: x takes another number of values"),
        ({"f": {"x": {"default": "a", "position": 0, "choices": ["a"]}}}, "f: x no longer takes ['b']"),
        (
            {"f": {"x": {"default": "a", "position": 0}, "y": {"default": REQUIRED}}},
            "f: y is new and required",
        ),
    ],
)
def test_each_kind_of_break_is_found(present, complaint):
    released = {"f": {"x": {"default": "a", "position": 0, "choices": ["a", "b"]}}}
    assert list(breaks(released, present)) == [complaint]
