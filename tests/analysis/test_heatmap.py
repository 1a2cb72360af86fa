import numpy as np
import pytest
import torch

from bench.loss.memory import peak_bytes
from simreg.data.examples import Examples
from simreg.diagnosis.analysis.heatmap import heatmap
from simreg.models.transformer import TransformerSpec
from tests.analysis.saved import outputs_one_by_one, printed, rows_of_facts, save_classifier
from tests.trainer.small import refusal, write_csv

pytestmark = pytest.mark.usefixtures("on_shelf")
ROWS = rows_of_facts(20)


def dense_coscor(x, y):
    above = np.triu_indices(len(x), 1)
    x, y = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (x, y))
    return abs(np.corrcoef((x @ x.T)[above], (y @ y.T)[above])[0, 1])


def dense_cka(x, y):
    def hsic(a, b):
        n = len(a)
        k, m = (each @ each.T * (1 - np.eye(n)) for each in (a, b))
        return (k * m).sum() + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * k.sum(0) @ m.sum(0) / (n - 2)

    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


def dense_map(first, second, measure, pool):
    a, b = (
        [
            torch.cat([pool(state[0]) for state in layer]).double().numpy()
            for layer in zip(
                *(output.hidden_states for output in outputs_one_by_one(model, ROWS)), strict=True
            )
        ]
        for model in (first, second)
    )
    return [[measure(x, y) for y in b] for x in a], len(a[0])


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A file that takes many batches."""
    monkeypatch.setattr("simreg.models.spec._TOKENS_AT_ONCE", {"cpu": 48, "cuda": 48})
    write_csv(tmp_path / "few.csv", [{key: row[key] for key in ("evidence", "claim")} for row in ROWS])
    return tmp_path / "few.csv"


@pytest.mark.parametrize(("name", "measure"), [("coscor", dense_coscor), ("cka", dense_cka)])
def test_the_streamed_map_equals_the_dense_one(capsys, data, name, measure):
    found = printed(capsys, "heatmap", "bert", "gpt2", data, "--measure", name, "--json")
    wanted, count = dense_map("bert", "gpt2", measure, lambda state: state)
    assert (found["tokens"], found["count"]) == ("all", count)
    np.testing.assert_allclose(found["values"], wanted, atol=1e-5)


def test_models_with_other_tokens_are_compared_by_their_means(capsys, data, tmp_path):
    save_classifier(other := tmp_path / "other", "distilbert", 3, "facts.csv", "more words")
    found = printed(capsys, "heatmap", "bert", other, data, "--json", "--plot", tmp_path / "map.png")
    wanted, _ = dense_map("bert", other, dense_coscor, lambda state: state.mean(0, keepdim=True))
    assert (found["tokens"], found["count"]) == ("mean", len(ROWS))
    np.testing.assert_allclose(found["values"], wanted, atol=1e-4)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    command = ["heatmap", "bert", str(other), str(data)]
    assert "cannot be paired" in refusal(capsys, *command, "--tokens", "all")
    assert "pass --overwrite" in refusal(capsys, *command, "--plot", str(tmp_path / "map.png"))


def test_memory_does_not_follow_the_rows():
    def peak(count):
        examples = Examples.from_columns("rows", ["the door is red " * 8] * count, ["door 1"] * count, None)
        models = [TransformerSpec.open(name, examples) for name in ("bert", "roberta")]
        return peak_bytes(lambda: heatmap(models, examples, "coscor"), torch.device("cpu"))

    assert peak(480) < 1.05 * peak(120)
