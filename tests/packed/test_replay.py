"""Steps that are replayed as graphs on the pretend GPU, each group in a process of its own."""

import os
import warnings
from unittest import mock

import pytest
import torch
from transformers import TrainingArguments

from bench import pretend_gpu
from simreg import Regularizer
from simreg.integrations.trainer import SimRegTrainer
from simreg.step.packed import encoder, runner
from simreg.step.packed.step import Step
from simreg.support.ranks import world
from tests.packed.oracle import FAMILIES, batch_for, build, expected, seed_after
from tests.regularizer.textbook import relative_error, taken_gradient
from tests.scale.processes import results_of

TARGETS = ["representations", "gradients"]
LAYERS = [0, 1, 2]
# As many rows once rounded, with other lengths and another number of examples.
FIRST, SECOND, LARGER = (30, 7, 18, 2, 25), (5, 40, 1, 9, 23, 12), (50, 60, 44)


def step(regularizer, model, batch, seed=3):
    torch.manual_seed(seed)
    stats = regularizer.backward(batch)
    return float(stats.loss), taken_gradient(model).cpu().numpy()


def error_of(found, family, batches, seeds, target, guide_seed=1, **options):
    model, guide = build(family, 0).train(), build(family, guide_seed)
    loss, wanted = expected(model, guide, batches, [*map(seed_after, seeds)], LAYERS, target, **options)
    return max(relative_error(torch.from_numpy(found[1]), wanted), abs(found[0] - loss) / 20)


def on_gpu(family, target, **options):
    model, guide = build(family, 0).train().cuda(), build(family, 1).cuda()
    return Regularizer(model, guide, LAYERS, target, copy_head=False, **options), model, guide


def replayed_on_another_batch(family, target, record, **options):
    regularizer, model, _ = on_gpu(family, target, **options)
    step(regularizer, model, batch_for(model, FIRST, seed=5), seed=4)
    launches, waits = record.launches.copy(), record.waits.total()
    torch.manual_seed(3)
    stats = regularizer.backward(batch_for(model, SECOND))
    costs = dict(record.launches - launches), record.waits.total() - waits
    return (float(stats.loss), taken_gradient(model).cpu().numpy()), costs


def every_family(families, twins):
    with pretend_gpu.pretending(twins=twins) as record:
        found = {
            (x, target): replayed_on_another_batch(x, target, record) for x in families for target in TARGETS
        }
    assert not record.refusals
    return found


@pytest.mark.parametrize(
    ("families", "twins"),
    [([*FAMILIES], True), (["bert"], False), (["deberta-v3", "modernbert"], "loss")],
    ids=["twins", "kernels", "kernels of other families"],
)
def test_a_replay_is_exact_on_another_batch_and_never_waits(families, twins):
    for (family, target), (found, costs) in results_of(every_family, families, twins)[0].items():
        assert costs == ({"replay": 1}, 0), (family, target)
        assert error_of(found, family, [batch_for(build(family, 0), SECOND)], [3], target) < 1e-5, (
            family,
            target,
        )


def with_a_frozen_seed():
    site, take = encoder.Pass._site, runner._fields

    def fields(*arguments):
        found = take(*arguments)
        fields.seed = int(found[0]["seed"])
        return found

    def from_python(self, *arguments):
        place = site(self, *arguments)
        return place._replace(seed=torch.full_like(place.seed, getattr(fields, "seed", 0)))

    with (
        pretend_gpu.pretending(twins=True) as record,
        mock.patch.object(runner, "_fields", fields),
        mock.patch.object(encoder.Pass, "_site", from_python),
    ):
        regularizer, model, _ = on_gpu("bert", "gradients")
        first = step(regularizer, model, batch_for(model, SECOND))
        return first, replayed_on_another_batch("bert", "gradients", record)[0]


def test_a_value_that_a_graph_has_frozen_shows():
    ((captured, replayed),), batch = results_of(with_a_frozen_seed), batch_for(build("bert", 0), SECOND)
    assert error_of(captured, "bert", [batch], [3], "gradients") < 1e-5
    assert error_of(replayed, "bert", [batch], [3], "gradients") > 1e-2


CASES_ON_RANKS = [(family, target, {}) for family in FAMILIES for target in TARGETS] + [
    ("bert", "representations", {"tokens": "mean", "measure": "cka"})
]


def on_two_ranks():
    found = []
    with pretend_gpu.pretending(twins=True) as record:
        world.join()
        for family, target, options in CASES_ON_RANKS:
            regularizer, model, _ = on_gpu(family, target, **options)
            # The second rank meets a new row count when the first has captured all that it needs.
            for lengths in [(FIRST, SECOND), (FIRST, LARGER)][world.rank()]:
                last = step(regularizer, model, batch_for(model, lengths), seed=3 + world.rank())
            found.append(last)
        nothing = {"labels": torch.zeros(0, dtype=torch.long)}
        found.append(step(regularizer, model, nothing if world.rank() else batch_for(model, SECOND)))
    assert record.launches["replay"] and not record.refusals
    return found


def test_two_ranks_give_the_gradient_of_their_joint_batch():
    first, second = results_of(on_two_ranks, ranks=2)
    for own, other in zip(first, second, strict=True):
        assert own[0] == pytest.approx(other[0]) and (own[1] == other[1]).all()
    *found, alone = first
    for each, (family, target, options) in zip(found, CASES_ON_RANKS, strict=True):
        batches = [batch_for(build(family, 0), lengths) for lengths in (SECOND, LARGER)]
        assert error_of(each, family, batches, [3, 4], target, **options) < 1e-5, (family, target)
    assert error_of(alone, family, batches[:1], [3], target, **options) < 1e-5


def after_changes():
    found = {}
    with pretend_gpu.pretending(twins=True) as record:
        regularizer, model, guide = on_gpu("bert", "gradients")
        batch, states = batch_for(model, SECOND), [build("bert", each).state_dict() for each in (0, 2)]
        model.load_state_dict(states[1])
        step(regularizer, model.eval(), batch)
        model.train().load_state_dict(states[0])
        found["values and mode"] = step(regularizer, model, batch)
        model.cpu().cuda()
        found["moved"] = step(regularizer, model, batch)
        model.classifier = build("bert", 0).classifier.cuda()
        found["replaced"] = step(regularizer, model, batch)
        for lengths in (LARGER, FIRST, LARGER):
            step(regularizer, model, batch_for(model, lengths))
        found["grown"] = step(regularizer, model, batch)
        for name, each in guide.named_parameters():
            each.data.copy_(states[1][name])
        found["guide"] = step(regularizer, model, batch)
    assert not record.refusals
    return found


def test_a_user_may_change_the_networks_between_steps():
    for name, found in results_of(after_changes)[0].items():
        batch = batch_for(build("bert", 0), SECOND)
        assert error_of(found, "bert", [batch], [3], "gradients", 2 if name == "guide" else 1) < 1e-5, name


def without_graphs(fault):
    options, compare = {}, Step.compare

    def reading(self, rows, *rest, **more):
        rows[0].sum().item()
        return compare(self, rows, *rest, **more)

    def wrong_in_a_graph(self, *arguments, **more):
        values, gradients = compare(self, *arguments, **more)
        return values, [each * (1 + torch.cuda.is_current_stream_capturing()) for each in gradients]

    if fault == "criterion":
        options["criterion"] = torch.nn.CrossEntropyLoss(reduction="none")
    with (
        pretend_gpu.pretending(twins=True) as record,
        mock.patch.object(Step, "compare", {"read": reading, "replay": wrong_in_a_graph}.get(fault, compare)),
        warnings.catch_warnings(record=True) as told,
    ):
        warnings.simplefilter("always")
        found, (launches, _) = replayed_on_another_batch("bert", "gradients", record, **options)
    return found, launches, [str(each.message) for each in told if "packed" in str(each.message)]


@pytest.mark.parametrize(
    ("fault", "reason"), [("read", "not permitted"), ("replay", "another result"), ("criterion", "criterion")]
)
def test_where_a_graph_would_be_wrong_the_step_runs_eagerly_and_says_so_once(fault, reason):
    ((found, launches, (told,)),) = results_of(without_graphs, fault)
    assert "without CUDA graphs" in told and reason in told
    assert "replay" not in launches and launches["attend_back"]
    assert error_of(found, "bert", [batch_for(build("bert", 0), SECOND)], [3], "gradients") < 1e-5


def cka_of_gradients():
    with pretend_gpu.pretending() as record:
        return replayed_on_another_batch("bert", "gradients", record, measure="cka")


def test_unbiased_cka_gets_its_float64_between_two_graphs():
    ((found, (launches, _)),) = results_of(cka_of_gradients)
    assert launches["replay"] == 2
    assert (
        error_of(found, "bert", [batch_for(build("bert", 0), SECOND)], [3], "gradients", measure="cka") < 1e-5
    )


def misused_graphs():
    def captured(action):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            return graph, action()
        finally:
            graph.capture_end()

    with pretend_gpu.pretending():
        x = torch.ones(3).cuda()
        for fault in (
            lambda: x.sum().item(),
            lambda: x[x > 0],
            lambda: torch.tensor(5).type_as(x),
            lambda: torch.ones(3).to("cuda", non_blocking=True),
            torch.cuda.synchronize,
        ):
            with pytest.raises(RuntimeError, match="captur"):
                captured(fault)
        x, factor = x.clone(), 2
        graph, y = captured(lambda: x.add_(1) * factor)
        assert x.tolist() == [1] * 3 and y.isnan().all()
        factor = 3
        graph.replay(), graph.replay()
        assert y.tolist() == [6] * 3
        x = x.clone()
        with pytest.raises(RuntimeError, match="freed"):
            graph.replay()


def test_the_pretend_gpu_captures_and_refuses_as_cuda_would():
    results_of(misused_graphs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_replay_on_a_real_gpu(family, target):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*packed")
        found, again = (replayed_on_another_batch(family, target, pretend_gpu.record)[0] for _ in range(2))
    assert (found[1] == again[1]).all()
    assert error_of(found, family, [batch_for(build(family, 0), SECOND)], [3], target) < 1e-5


@mock.patch("accelerate.PartialState.default_device", torch.device("cuda", 0))
def in_the_transformers_trainer(folder):
    del os.environ["LOCAL_RANK"]
    with pretend_gpu.pretending(twins=True) as record, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*packed")
        model, guide = build("deberta-v3", 0), build("bert", 1).cuda()
        batch = batch_for(model, SECOND * 2)
        rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        settings = {
            "per_device_train_batch_size": 4,
            "bf16": True,
            "optim": "adamw_torch",
            "logging_steps": 1,
        }
        arguments = TrainingArguments(folder, save_strategy="no", dataloader_pin_memory=False, **settings)
        trainer = SimRegTrainer(
            model=model, args=arguments, train_dataset=rows, regularizer=Regularizer(model, guide)
        )
        trainer.train()
    assert not record.refusals and torch.bfloat16 in record.products
    return record.launches["replay"], [each["similarity"] for each in trainer.state.log_history[:-1]]


def test_the_transformers_trainer_takes_it_by_default(tmp_path):
    ((replays, similarities),) = results_of(in_the_transformers_trainer, tmp_path)
    assert replays > len(similarities) == 9 and similarities[-1] > 0
