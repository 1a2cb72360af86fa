import numpy as np
import pytest

from simreg.data.examples import Examples
from simreg.diagnosis.analysis.states import Encoder
from simreg.models.transformer import TransformerSpec
from tests.analysis.saved import outputs_one_by_one, printed, rows_of_facts
from tests.trainer.small import refusal, write_csv

pytestmark = pytest.mark.usefixtures("on_shelf")


@pytest.mark.parametrize(("model", "position"), [("bert", 0), ("gpt2", -1), ("bloom", -1)])
def test_features_are_each_row_s_own_states(model, position):
    rows = rows_of_facts(12)
    examples = Examples.from_columns(
        "rows", *([row[key] for row in rows] for key in ("evidence", "claim", "label"))
    )
    encoder = Encoder(TransformerSpec.open(model, examples))
    states = [output.hidden_states[2][0].numpy() for output in outputs_one_by_one(model, rows)]
    for tokens, wanted in (("cls", [s[position] for s in states]), ("mean", [s.mean(0) for s in states])):
        np.testing.assert_allclose(encoder.features(examples, tokens, [2])[0], wanted, atol=1e-4)


def test_a_planted_token_is_read_and_its_shuffle_is_not(capsys, tmp_path):
    # Texts of one length, so that positions add no noise to the mean embedding.
    write_csv(tmp_path / "doors.csv", [{"text": f"door {row % 9} is red"} for row in range(600)])
    flags = "--property synthetic --tokens mean --layers 0 --seeds 0,1 --json"
    command = ["probe", "bert", tmp_path / "doors.csv", *flags.split()]
    (planted,), (shuffled,) = (
        printed(capsys, *command, *more)["properties"]["synthetic"]["models"]["bert"]
        for more in ([], ["--shuffle"])
    )
    assert planted["compression"] > 10
    assert shuffled["compression"] == pytest.approx(1, abs=0.1)
    assert planted["deviation"] == pytest.approx(np.std(planted["seeds"], ddof=1))
    assert planted["deviation"] > 0


def test_columns_of_the_user_s(capsys):
    command = "probe bert facts.csv --column hedged --column coin --tokens mean --layers=-1 --seeds 0 --json"
    hedged, coin = printed(capsys, *command.split())["properties"].values()
    assert (hedged["values"], coin["values"]) == (["false", "true"], ["a", "b", "c"])
    assert hedged["models"]["bert"][0]["layer"] == 3
    assert hedged["models"]["bert"][0]["compression"] > 1.5
    assert coin["models"]["bert"][0]["compression"] == pytest.approx(1, abs=0.1)


def test_by_default_it_probes_what_the_data_has(capsys, tmp_path):
    plot = tmp_path / "probe.pdf"
    table = printed(
        capsys, "probe", "bert", "roberta", "facts.csv", "--layers=0", "--seeds=0", "--plot", plot
    )
    assert "negation" in table and "overlap" not in table
    # The first token's embedding is the same in every row.
    assert table.split()[-3:] == ["0", "0.99", "0.99"]
    assert plot.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--column id", "has 300 values"),
        ("--column genre", "no column 'genre'"),
        ("--column coin --rows 100", "--rows must be 150 or more"),
        ("--property overlap", "0 rows with overlap"),
        ("--layers 4", "Layer 4 is out of range"),
        ("--seeds=-1", "less than 0"),
        ("--plot probe.svg", "must end in .png or .pdf"),
    ],
)
def test_refusals(capsys, flags, words):
    assert words in refusal(capsys, "probe", "bert", "facts.csv", *flags.split())
