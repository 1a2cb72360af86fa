import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from simreg.cli.main import main
from simreg.methods import Context
from simreg.methods.base import SHIPPED
from simreg.methods.forgettables import forgettable
from simreg.runs.recipes.load import load_recipe
from simreg.training.stages.split import Split
from tests.trainer.small import fact_checks, log_of, read_json, refusal, unseen_fact_checks, write_csv

BIAS = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3]]
TEACHER = [[0.5, 0.25, 0.25], [0.2, 0.1, 0.7]]
MODEL = [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]
GOLD = [0, 2]
NEED_WORDS_OR_A_CHOICE = {"consistency", "edited-rows", "one-embedding", "made-rows", "threshold"}


def losses_under(method):
    teacher = SimpleNamespace(logits=lambda _: np.log(TEACHER) + 3)
    task, split = (
        SimpleNamespace(data=SimpleNamespace(train=0), by_class=np.asarray),
        Split(np.array(BIAS), np.array(GOLD), 0.5),
    )
    context = Context(task, None, {"baseline": teacher}, known_split=split)
    plan = load_recipe("demo", [f"method={method}"]).method.plan(context)
    logits, labels = torch.tensor(MODEL, dtype=torch.float64).log() - 1, torch.tensor(GOLD)
    inputs = {name: torch.from_numpy(values) for name, values in plan.loss_inputs.items()}
    criterion = plan.criterion or torch.nn.CrossEntropyLoss(reduction="none")
    return criterion(logits, labels, **inputs).numpy() * (1 if plan.weights is None else plan.weights)


def product_of_experts(model, bias, teacher, gold):
    return -math.log(model[gold] * bias[gold] / sum(m * b for m, b in zip(model, bias, strict=True)))


def confidence_regularization(model, bias, teacher, gold):
    flattened = [p ** (1 - bias[gold]) for p in teacher]
    return -sum(p / sum(flattened) * math.log(m) for p, m in zip(flattened, model, strict=True))


@pytest.mark.parametrize(
    ("method", "formula"),
    [
        ("none", lambda model, bias, teacher, gold: -math.log(model[gold])),
        ("reweight", lambda model, bias, teacher, gold: -(1 - bias[gold]) * math.log(model[gold])),
        ("focal", lambda model, bias, teacher, gold: -((1 - bias[gold]) ** 2) * math.log(model[gold])),
        ("poe", product_of_experts),
        ("confreg", confidence_regularization),
    ],
)
def test_a_method_follows_its_formula(method, formula):
    expected = [formula(*example) for example in zip(MODEL, BIAS, TEACHER, GOLD, strict=True)]
    assert losses_under(method) == pytest.approx(expected)


def test_forgettable_examples_were_forgotten_or_never_learnt():
    histories = {"111": False, "011": False, "001": False, "000": True, "101": True, "110": True}
    history = np.array([[mark == "1" for mark in marks] for marks in histories]).T
    assert forgettable(history).tolist() == list(histories.values())


READS_LAYERS = ["{name: simreg, direction: away}", "{name: simreg, direction: away, target: gradients}"]
READS_ANSWERS = ["simreg", "poe", "confreg", "reweight", "focal"]
NEEDS_BIAS = READS_LAYERS + READS_ANSWERS


@pytest.mark.parametrize(
    ("bias", "methods"),
    [
        ("{kind: synthetic}", [*READS_LAYERS, "poe"]),
        ("{kind: partial-input}", [*READS_LAYERS, "confreg"]),
        ("{kind: lexical-overlap}", [*READS_LAYERS, "simreg"]),
        ("{kind: weak-model, model: {layers: 1, width: 8, heads: 1}, sample: 50}", [*READS_LAYERS, "focal"]),
        ("{kind: saved-model, model: FINISHED/bias}", [*READS_LAYERS, "reweight"]),
        ("{kind: probabilities, path: own.jsonl}", READS_ANSWERS),
    ],
    ids=["synthetic", "partial-input", "lexical-overlap", "weak-model", "saved-model", "probabilities"],
)
def test_methods_read_the_answers_and_layers_of_every_bias_kind(small, finished, capsys, bias, methods):
    assert main(["predict", str(finished / "bias"), "train.csv", "-o", "own.jsonl"]) == 0
    common = ["small.yaml", f"bias={bias.replace('FINISHED', str(finished))}", "bias.threshold=0"]
    common += ["train.max_steps=3", "train.batch_size=48"]
    if "probabilities" in bias:
        assert "has none" in refusal(capsys, "train", *common, "method.direction=away")
    assert main(["compare", *common, "--seeds", "0", "--methods", ",".join(methods)]) == 0
    models = [
        *small.glob("run/*/seed-0/main/model.safetensors"),
        next(small.glob("run/*/*/baseline/*.safetensors")),
    ]
    assert len({model.read_bytes() for model in models}) == len(methods) + 1


def test_the_methods_that_need_no_bias_model_run_without_one(small):
    methods = sorted(
        SHIPPED.keys()
        - {*NEEDS_BIAS, "subtract", "dfr", "group-dro", "auto", "clean-rows"}
        - NEED_WORDS_OR_A_CHOICE
    )
    assert methods == ["afr", "forgettables", "jtt", "none", "phrase-reweight"]
    arguments = ["small.yaml", "bias=null", "--seeds", "0", "--methods", ",".join(methods)]
    assert main(["compare", *arguments]) == 0
    baseline = (small / "run/none/seed-0/baseline/model.safetensors").read_bytes()
    same = [
        (small / f"run/{name}/seed-0/main/model.safetensors").read_bytes() == baseline for name in methods
    ]
    assert same == [False, False, False, True, False]


@pytest.mark.parametrize("kind", ["partial-input", "lexical-overlap"])
def test_a_bias_of_pairs_refuses_single_texts(small, capsys, kind):
    write_csv("single.csv", [{"text": row["claim"], "label": row["label"]} for row in fact_checks(20, 0)])
    data = "data={train: single.csv, eval: single.csv}"
    assert "needs two texts" in refusal(capsys, "train", "small.yaml", data, f"bias.kind={kind}")


def test_simreg_combines_with_an_output_space_method(small):
    common = ["train", "small.yaml", "baseline=false", "method.apply_to=all"]
    assert main([*common, "method.combine=poe", "output=both"]) == 0
    assert main([*common, "method=poe", "output=poe", "--reuse", "both"]) == 0
    both, alone = log_of("both/main")[0], log_of("poe/main")[0]
    assert alone["loss"] != pytest.approx(alone["cross_entropy"])
    assert both["loss"] == pytest.approx(alone["loss"] - 10 * sum(both["similarity"]), abs=1e-4)


def test_a_weight_column_scales_the_loss(small):
    write_csv("train.csv", [row | {"weight": 3} for row in fact_checks(96, 0)])
    assert main(["train", "small.yaml", "bias=null", "method=none"]) == 0
    first = log_of("run/main")[0]
    assert first["loss"] == pytest.approx(3 * first["cross_entropy"], rel=1e-5)


def test_users_add_a_method_and_a_bias_model_from_their_own_code(small, monkeypatch):
    monkeypatch.syspath_prepend(small)
    (small / "own_plugins.py").write_text(
        "import numpy as np\n"
        "from simreg.bias import Bias\n"
        "from simreg.methods import Method, Plan\n"
        "class Negation(Bias):\n"
        "    def probabilities(self, stages, model):\n"
        "        claims = stages.task.data.train.table['second']\n"
        "        return np.array([[0.9, 0.1] if ' not ' in claim else [0.1, 0.9] for claim in claims])\n"
        "class Scaled(Method):\n"
        "    factor: float = 1.0\n"
        "    def plan(self, evidence):\n"
        "        return Plan(weights=np.full(len(evidence.split.gold), self.factor))\n"
    )
    overrides = ["bias.kind=own_plugins:Negation", "method={name: own_plugins:Scaled, factor: 2}"]
    assert main(["train", "small.yaml", *overrides, "--allow-code"]) == 0
    aligned = sum((" not " in row["claim"]) == (row["label"] == "REFUTES") for row in fact_checks(96, 0))
    assert read_json("run/split.json")["biased"] == aligned
    misled = sum((" not " in row["claim"]) != (row["label"] == "REFUTES") for row in unseen_fact_checks(40))
    assert read_json("run/metrics.json")["main"]["dev"]["conflicting"]["count"] == misled
    first = log_of("run/main")[0]
    assert first["loss"] == pytest.approx(2 * first["cross_entropy"], rel=1e-5)
