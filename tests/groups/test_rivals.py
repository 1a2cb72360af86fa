"""GroupDRO, JTT, DFR and AFR against their formulas, on one rank and two."""

import json
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from simreg.data.holdout import hold_out
from simreg.data.source import Holdout
from simreg.runs.pipeline.run import Pipeline
from simreg.runs.recipes.load import load_recipe
from simreg.training.schedule import Schedule
from tests.groups.posts import posts, write_posts
from tests.scale.processes import Launch
from tests.scale.runs import STEP, Mishap, _command, die
from tests.scale.test_same_model import distance
from tests.trainer.small import log_of

ROWS = posts(200, 0)
GOLD = np.array([row["label"] == "rude" for row in ROWS], dtype=int)
GROUP = 2 * GOLD + np.array([row["site"] == "cats" for row in ROWS])
METHODS = {
    "group-dro": "{name: group-dro, eta: 0.5}",
    "jtt": "{name: jtt, upweight: 4}",
    "dfr": "{name: dfr, c: 1, fits: 1, holdout: 0.4}",
    "afr": "{name: afr, gamma: 3, penalty: 0.05}",
}


def overrides(folder, name, output):
    data = {"train": str(folder / "train.csv"), "eval": str(folder / "dev.csv")}
    # A small budget cuts each step into chunks, which are replayed where SimReg is combined with it.
    keys = ["baseline=false", "train.balance=none", "train.token_budget=40", "train.save_steps=2"]
    return [
        f"data={json.dumps(data)}",
        f"method={METHODS.get(name, name)}",
        f"output={folder / output}",
        *keys,
    ]


def train(folder, name, output, ranks=1, mishaps=()):
    command = ["train", str(folder / "posts.yaml"), *overrides(folder, name, output)]
    outcome = Launch(_command, command, mishaps, ranks=ranks).wait()[0]
    assert mishaps or outcome.code == 0, outcome.output
    return folder / output


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    write_posts(folder := tmp_path_factory.mktemp("rivals"))
    return folder


def opened(folder):
    """The model, its inputs for all training rows, and its last layer's input and weights."""
    model = AutoModelForSequenceClassification.from_pretrained(folder).eval()
    inputs = AutoTokenizer.from_pretrained(folder)([row["text"] for row in ROWS], return_tensors="pt")
    with torch.no_grad():
        features = F.pad(model.bert(**inputs).pooler_output, (0, 1), value=1).double().numpy()
        layer = torch.column_stack([model.classifier.weight, model.classifier.bias]).double().numpy()
    return features, layer


def assert_follows(folder, name, output, loss_of):
    """A plain loop on the trainer's batches, with `loss_of(losses, rows)`, ends at the same weights."""
    pipeline = Pipeline.checked(load_recipe(folder / "posts.yaml", overrides(folder, name, "unused")))
    task, settings, plan = pipeline.runner.task, pipeline.recipe.train, pipeline.method_stages[-1].plan
    torch.manual_seed(0)
    model = task.model.build(0.0)
    start = {key: value.clone() for key, value in model.state_dict().items()}
    sets = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == d], "weight_decay": 0.01 * d}
        for d in (1, 0)
    ]
    optimizer, everything = torch.optim.AdamW(sets), np.ones(200, dtype=bool)
    for step, draw in enumerate(Schedule(everything, ~everything, settings, getattr(plan, "sampling", None))):
        logits = model(**task.model.collator(task.data.train)(draw.rows)).logits
        optimizer.zero_grad()
        loss_of(
            F.cross_entropy(logits, torch.from_numpy(GOLD[draw.rows]), reduction="none"), draw.rows
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for each in optimizer.param_groups:
            each["lr"] = settings.lr * (1 - step / 4)
        optimizer.step()
    assert distance(load_file(output / "main/model.safetensors"), model.state_dict(), start) < 2e-3


@pytest.mark.parametrize("ranks", [1, 2])
def test_group_dro(shared, ranks):
    q, drawn = torch.full((4,), 0.25), []

    def loss_of(losses, rows):
        nonlocal q
        drawn.extend(GROUP[rows])
        by_group = torch.stack(
            [losses[GROUP[rows] == g].sum() / max(sum(GROUP[rows] == g), 1) for g in range(4)]
        )
        loss, q = q @ by_group, F.normalize(q * (0.5 * by_group.detach()).exp(), p=1, dim=0)
        return loss

    assert_follows(shared, "group-dro", train(shared, "group-dro", f"dro{ranks}", ranks), loss_of)
    assert q.max() - q.min() > 0.02 and np.bincount(drawn).min() >= 8


def test_group_dro_s_state_survives_replays_and_a_kill(shared):
    both = "{name: simreg, weight: 0, combine: {name: group-dro, eta: 0.5}}"
    whole, alone = train(shared, both, "whole"), train(shared, "group-dro", "alone")
    losses = [[line["loss"] for line in log_of(run / "main")] for run in (whole, alone)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    train(shared, both, "killed", mishaps=[Mishap(STEP, 8, die)])
    assert list(shared.glob("killed/work/main-*/step-*"))
    resumed = train(shared, both, "killed") / "main/model.safetensors"
    assert resumed.read_bytes() == (whole / "main/model.safetensors").read_bytes()


@pytest.mark.parametrize("ranks", [1, 2])
def test_jtt(shared, ranks):
    run = train(shared, "jtt", f"jtt{ranks}", ranks)
    features, layer = opened(run / "first")
    weights = torch.from_numpy(1 + 3.0 * ((features @ layer.T).argmax(axis=1) != GOLD))
    assert 0 < (weights > 1).sum() < 200
    assert_follows(shared, "jtt", run, lambda losses, rows: (weights[rows] * losses).mean())


def refit_parts(shared, name, ranks, share):
    run = train(shared, name, f"{name}{ranks}", ranks)
    pipeline = Pipeline.checked(load_recipe(shared / "posts.yaml", overrides(shared, name, "unused")))
    held = hold_out(pipeline.runner.task.data.train, {"held": Holdout(holdout=share)})[1]["held"]
    rows = np.isin([row["text"] for row in ROWS], held.column("first").to_pylist())
    assert (pipeline.method_stages[-2].plan.rows == ~rows).all()
    (features, old), (same, new) = opened(run / "features"), opened(run / "main")
    assert (features == same).all()
    return features[rows], GOLD[rows], GROUP[rows], old, new


@pytest.mark.parametrize("ranks", [1, 2])
def test_afr(shared, ranks):
    features, gold, _, old, new = refit_parts(shared, "afr", ranks, 0.2)
    weights = np.exp(-3 * softmax(features @ old.T, axis=1)[np.arange(len(gold)), gold])
    weights /= np.where(gold, weights[gold == 1].sum(), weights[gold == 0].sum()) * 2

    def objective(flat):
        layer = flat.reshape(old.shape)
        losses = -log_softmax(features @ layer.T, axis=1)[np.arange(len(gold)), gold]
        return weights @ losses + 0.05 * ((layer - old) ** 2).sum()

    assert new.ravel() == pytest.approx(minimize(objective, old.ravel(), tol=1e-9).x, abs=1e-3)


@pytest.mark.parametrize("ranks", [1, 2])
def test_dfr(shared, ranks):
    features, gold, group, _, new = refit_parts(shared, "dfr", ranks, 0.4)
    random, least = np.random.default_rng(0), np.bincount(group).min()
    rows = np.concatenate([random.choice(np.flatnonzero(group == g), least, False) for g in range(4)])
    spread = features[:, :-1].std(axis=0)
    standard = ((features[:, :-1] - features[:, :-1].mean(axis=0)) / spread)[rows]

    def loss(margins):
        return np.logaddexp(0, -(2 * gold[rows] - 1) * margins).sum()

    # The L1 problem, with each weight as the difference of two that are not negative.
    def objective(flat):
        up, down, bias = (flat[a:b] for a, b in pairwise([0, 16, 32, 33]))
        return loss(standard @ (up - down) + bias) + up.sum() + down.sum()

    best = minimize(objective, np.zeros(33), bounds=[(0, None)] * 32 + [(None, None)]).fun
    lead = new[1] - new[0]
    assert loss(features[rows] @ lead) + np.abs(lead[:-1] * spread).sum() == pytest.approx(best, rel=1e-2)
    assert best < 0.97 * loss(0)
