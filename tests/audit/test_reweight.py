from collections import Counter

import numpy as np
import pytest
from scipy import optimize, sparse

from simreg.data.examples import Examples
from simreg.data.words import words
from simreg.diagnosis.audit.reweight import SoftObjective, learn_weights, minimise
from simreg.errors import InputError
from tests.audit.planted import as_examples, as_file, planted
from tests.data.helpers import SHARED, load_jsonl, needs_shared, read


def phrase_weights(examples, **options):
    return learn_weights(examples, **options).factors


def small_problem(seed):
    rng = np.random.default_rng(seed)
    return (
        (rng.random((24, 4)) < 0.4).astype(float),
        rng.permutation(np.arange(24) % 3),
        rng.uniform(0.5, 2, 24),
    )


def bias(alpha, holds, labels, base):
    """b[j, l], as the paper writes it."""
    mass = base * (1 + alpha)
    return np.array(
        [[mass @ (has * (labels == label)) / (mass @ has) for label in range(3)] for has in holds.T]
    )


def test_the_gradient_agrees_with_finite_differences():
    holds, labels, base = small_problem(0)
    objective = SoftObjective(sparse.csr_array(holds), labels, base, 0.1)
    alpha = np.random.default_rng(1).random(24)
    numeric = optimize.approx_fprime(alpha, lambda point: objective(point, 0.1)[0])
    assert objective(alpha, 0.1)[1] == pytest.approx(numeric, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_agrees_with_a_solver_of_the_exact_objective(seed):
    problem, strength = small_problem(seed), 0.05
    # Each max becomes a variable that bounds its phrase's three biases from above.
    exact = optimize.minimize(
        lambda x: x[24:].sum() + strength * np.linalg.norm(x[:24]),
        np.ones(28),
        method="SLSQP",
        bounds=optimize.Bounds(0, np.inf),
        constraints={"type": "ineq", "fun": lambda x: (x[24:, None] - bias(x[:24], *problem)).ravel()},
    )
    alpha = minimise(sparse.csr_array(problem[0]), *problem[1:], strength)
    value = bias(alpha, *problem).max(axis=1).sum() + strength * np.linalg.norm(alpha)
    assert exact.success and alpha.min() >= 0
    assert value == pytest.approx(exact.fun, abs=0.01)
    assert value < bias(np.zeros(24), *problem).max(axis=1).sum() - 0.1


@needs_shared
@pytest.mark.parametrize(("name", "field"), [("fever", "claim"), ("mnli", "hypothesis")])
def test_the_excess_of_the_top_phrases_is_at_least_halved(tmp_path, run, name, field):
    path = SHARED / name / "train.jsonl"
    report, _ = run("reweight", path, "--output", tmp_path / "out.jsonl", "--json")
    top = [one["phrase"] for found in report["phrases"].values() for one in found]
    rows = [
        (f" {' '.join(words(r[field]))} ", r["label"], r["weight"])
        for r in load_jsonl(tmp_path / "out.jsonl")
    ]

    def shares(phrase, weighted):
        mass = Counter()
        for text, label, weight in rows:
            if phrase in text:
                mass[label] += weight if weighted else 1
        return {label: part / mass.total() for label, part in mass.items()}

    def excess(weighted):
        prior, by_phrase = shares("", weighted), [shares(f" {phrase} ", weighted) for phrase in top]
        return np.mean([max(p.values()) - prior[max(p, key=p.get)] for p in by_phrase])

    before, after = excess(False), excess(True)
    assert after <= before / 2
    assert report["excess"] == pytest.approx({"before": before, "after": after})


def test_only_the_counter_examples_gain_weight():
    columns = planted("claim")
    weights = phrase_weights(as_examples(columns), phrases=1)
    holds = np.array(["did not" in claim for claim in columns["claim"]])
    against = holds & (np.array(columns["label"]) == "SUPPORTS")
    assert weights.min() == 1 and weights[against].min() > 2
    assert weights[against].sum() / weights[holds].sum() == pytest.approx(0.5, abs=0.02)
    assert phrase_weights(as_examples(columns), penalty=100).max() < 1.01


def test_without_a_frequent_phrase_every_weight_is_one(tmp_path, run):
    assert phrase_weights(Examples.from_columns("d", ["a", "b c"], None, ["x", "y"])).tolist() == [1, 1]
    assert (
        "none" in run("reweight", as_file(tmp_path / "d.csv", {"text": ["a", "b"], "label": ["x", "y"]}))[0]
    )


def test_the_output_is_a_data_set_whose_weights_build_on_the_input_s(tmp_path, run):
    columns = planted("claim")
    base = np.array([3.0 if label == "REFUTES" else 1.0 for label in columns["label"]])
    path = as_file(tmp_path / "d.csv", {**columns, "weight": base})
    report, _ = run("reweight", path, "--output", tmp_path / "out.csv", "--json")
    written = read(tmp_path / "out.csv")
    assert written.column("second").to_pylist() == columns["claim"]
    assert written.column("weight").to_numpy() == pytest.approx(base * phrase_weights(read(path)))
    top = report["phrases"]["REFUTES"][0]
    assert top["phrase"] == "did not" and top["before"] > 0.93 and top["after"] < 0.6
    with pytest.raises(InputError, match="exists"):
        run("reweight", path, "--output", tmp_path / "out.csv")
    with pytest.raises(InputError, match="penalty must be above zero"):
        run("reweight", path, "--penalty", "0")


@pytest.mark.parametrize(
    ("first", "second"), [("hypothesis", "premise"), ("document", "query"), ("body", "")]
)
def test_the_output_keeps_the_roles_that_flags_gave_the_texts(tmp_path, run, first, second):
    columns = planted("claim", rows=50)
    named = {first: columns["evidence"], second or "unused": columns["claim"], "label": columns["label"]}
    flags = ["--first-column", first, "--second-column", second]
    run("reweight", as_file(tmp_path / "d.csv", named), *flags, "--output", tmp_path / "out.csv")
    written = read(tmp_path / "out.csv")
    assert written.column("first").to_pylist() == columns["evidence"]
    assert len(written.fields) == 1 + bool(second)
