import csv

import pytest

from simreg.data.examples import Examples
from simreg.diagnosis.audit.symmetry import check_symmetry
from simreg.errors import InputError
from tests.audit.planted import as_file, planted
from tests.data.helpers import SHARED, needs_shared, read, rows_of

SOURCE = {
    "premise": ["=Ann is 5.", "Bo ran.", "Cy sang.", "Di left."],
    "hypothesis": ["Ann is young.", "Bo won.", "Cy was mute.", "Di went."],
    "label": ["entailment", "neutral", "contradiction", "entailment"],
}


def sheet_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def fill(tmp_path, run):
    """Exports SOURCE, and saves it with the given opposites as a European Excel would."""

    def fill_sheet(*opposites):
        path = tmp_path / "sheet.csv"
        _, said = run("symmetric", "export", as_file(tmp_path / "d.jsonl", SOURCE), "--output", path)
        assert "1 row of neutral, which has no opposite" in said
        rows = sheet_rows(path)
        for row, (claim, evidence) in zip(rows, opposites, strict=False):
            row.update(opposite_claim=claim, opposite_evidence=evidence)
        rows[0]["label"] = "Entailment"
        with open(path, "w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([list(rows[0]), *(row.values() for row in rows)])
        return path

    return fill_sheet


def test_a_filled_sheet_gives_a_symmetric_set(tmp_path, run, fill):
    sheet = fill(("Ann is old.", "Ann is 95."), ("Cy was loud.", "Cy never spoke."), ("Di stayed.", ""))
    _, said = run("symmetric", "build", sheet, "--output", tmp_path / "set.jsonl")
    assert "left out 1 row (line 4): opposite_evidence not filled in" in said
    assert rows_of(read(tmp_path / "set.jsonl")) == [
        ("=Ann is 5.", "Ann is young.", "entailment"),
        ("Ann is 95.", "Ann is old.", "entailment"),
        ("=Ann is 5.", "Ann is old.", "contradiction"),
        ("Ann is 95.", "Ann is young.", "contradiction"),
        ("Cy sang.", "Cy was mute.", "contradiction"),
        ("Cy never spoke.", "Cy was loud.", "contradiction"),
        ("Cy sang.", "Cy was loud.", "entailment"),
        ("Cy never spoke.", "Cy was mute.", "entailment"),
    ]
    assert "Symmetric: no model" in run("symmetric", "check", tmp_path / "set.jsonl")[0]


@pytest.mark.parametrize(
    ("opposites", "message"),
    [
        ([], "has no filled row"),
        ([("ann is young .", "Ann is 95.")], "line 2: opposite_claim is the same as claim"),
    ],
)
def test_a_sheet_that_cannot_be_crossed_is_refused(tmp_path, run, fill, opposites, message):
    with pytest.raises(InputError, match=message):
        run("symmetric", "build", fill(*opposites), "--output", tmp_path / "set.jsonl")
    assert not (tmp_path / "set.jsonl").exists()


def test_a_filled_sheet_is_not_exported_over(tmp_path, run, fill):
    sheet = fill(("Ann is old.", "Ann is 95."))
    with pytest.raises(InputError, match="exists"):
        run("symmetric", "export", tmp_path / "d.jsonl", "--output", sheet)


def test_the_draw_follows_the_seed(tmp_path, run):
    path, drawn = as_file(tmp_path / "d.jsonl", planted(None)), []
    for seed in (0, 0, 1):
        run("symmetric", "export", path, "-o", tmp_path / "s.csv", "--rows", 7, "--seed", seed, "--overwrite")
        drawn.append([row["row"] for row in sheet_rows(tmp_path / "s.csv")])
    assert len(drawn[0]) == 7 and drawn[0] == drawn[1] != drawn[2]


def test_unusual_opposites_must_be_named(tmp_path, run):
    path = as_file(tmp_path / "d.jsonl", {**SOURCE, "label": ["up", "flat", "down", "up"]})
    with pytest.raises(InputError, match="--opposites"):
        run("symmetric", "export", path, "-o", tmp_path / "s.csv")
    run("symmetric", "export", path, "-o", tmp_path / "s.csv", "--opposites", "UP,down")
    assert [row["opposite_label"] for row in sheet_rows(tmp_path / "s.csv")] == ["down", "up", "down"]


def test_the_check_finds_a_missing_pair_and_a_pair_with_two_labels():
    missing = check_symmetry(Examples.from_columns("d", ["e", "f", "e"], ["c", "d", "D"], ["x", "x", "y"]))
    assert not missing["symmetric"]
    assert missing["fields"]["second"] == {"texts": 2, "unbalanced": 1, "ceiling": 2 / 3, "first_rows": [1]}
    conflict = check_symmetry(Examples.from_columns("d", ["e", "e"], ["c", "c"], ["x", "y"]))
    assert not conflict["symmetric"] and conflict["conflicts"] == {"pairs": 1, "first_rows": [1, 2]}


@needs_shared
def test_the_published_sets():
    assert check_symmetry(read(SHARED / "fever/symmetric_v0.2_dev.jsonl"))["symmetric"]
    # Version 0.1 leaves out the original pair of each four.
    assert not check_symmetry(read(SHARED / "fever/symmetric_v0.1_generated.jsonl"))["symmetric"]


def test_a_mistyped_label_in_the_sheet_is_not_a_third_class(tmp_path, run, fill):
    sheet = fill(("Ann is old.", "Ann is 95."), ("Cy was loud.", "Cy hid."), ("Di stayed.", "Di sat."))
    sheet.write_text(
        sheet.read_text("utf-8").replace("Di sat.;contradiction", "Di sat.;contradictoin"), "utf-8"
    )
    with pytest.raises(InputError, match="line 4: the label 'contradictoin' is neither"):
        run("symmetric", "build", sheet, "--output", tmp_path / "set.jsonl")
