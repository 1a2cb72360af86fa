"""`train.top_layers` against a plain loop with frozen weights, and how often the lower layers run."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers.models.bert.modeling_bert import BertEmbeddings, BertSelfAttention

from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.lower_states import Frozen
from simreg.models.spec import fast_paths_for
from simreg.models.stack import stack_of, train_only_top
from simreg.step.cache import RowCache
from simreg.support.ranks import world
from simreg.support.settings import Lora, NewModel, Train
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.plan import Plan, Regularization
from simreg.training.schedule import Schedule
from simreg.training.stages.runner import Runner
from simreg.training.stages.stage import Stage
from simreg.training.stages.task import Data, Task
from tests.regularizer import textbook
from tests.regularizer.families import batch_with_end_tokens, build_family
from tests.scale.one_stage import ragged_examples, trained_by
from tests.scale.runs import BEFORE_MAIN, Run

SETTINGS = Train(max_steps=6, batch_size=8, lr=1e-3, dropout=0, warmup=0, weight_decay=0, top_layers=1)
LOWER = ("bert.embeddings.", "bert.encoder.layer.0.", "bert.encoder.layer.1.")
ROWS = 24


def examples_of(rows):
    texts, labels = ragged_examples(ROWS)
    return Examples.from_columns("ragged", [texts[i] for i in rows], None, [labels[i] for i in rows])


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    world.join()
    folder, data = tmp_path_factory.mktemp("model"), Data(examples_of(range(ROWS)), {})
    spec = Task.open(data, NewModel(layers=3, width=16, heads=2), None, allow_code=False).model
    spec.config.initializer_range = 0.2
    torch.manual_seed(0)
    model = spec.build(None)
    spec.save(model, model.state_dict(), folder)
    return Task.open(data, str(folder), None, allow_code=False)


def runner_for(task, folder, precision=None, **settings):
    config = DeepSpeedConfig.open("zero0", precision)
    return Runner(task, SETTINGS.overridden(settings), config, OwnFiles(folder))


def toward(guide, layers, target="representations"):
    options = {"layers": [(each, each) for each in layers], "target": target}
    return Plan(regularization=Regularization(guide.load, None, np.arange(ROWS) < 16, 2.0, options))


@pytest.mark.parametrize(
    ("target", "layers"), [("representations", [2, 3]), ("representations", [1, 3]), ("gradients", [2, 3])]
)
def test_it_trains_what_a_plain_loop_with_frozen_lower_layers_trains(task, tmp_path, target, layers):
    runner = runner_for(task, tmp_path)
    guide = trained_by(runner, Stage("guide", Plan(train={"seed": 1, "lr": 1e-2})))
    plan = toward(guide, layers, target)
    got = load_file(trained_by(runner, Stage("main", plan)).folder / "model.safetensors")

    model, frozen = task.model.build(0.0), guide.load().eval()
    start = {name: value.clone() for name, value in model.state_dict().items()}
    top = [weight for name, weight in model.named_parameters() if not name.startswith(LOWER)]
    optimizer = torch.optim.Adam(top)
    for step, draw in enumerate(Schedule.of(plan, ROWS, SETTINGS)):
        labels = torch.from_numpy(task.gold[draw.rows])
        batch = task.model.collator(task.data.train)(draw.rows) | {"labels": labels}
        optimizer.zero_grad()
        textbook.textbook_loss(model, frozen, batch, layers, target, weight=2.0 * draw.regularized).backward()
        torch.nn.utils.clip_grad_norm_(top, 1.0)
        optimizer.param_groups[0]["lr"] = SETTINGS.lr * (1 - step / SETTINGS.max_steps)
        optimizer.step()
    assert got.keys() == start.keys()
    for name, wanted in model.state_dict().items():
        if name.startswith(LOWER):
            assert torch.equal(got[name], start[name])
        elif not name.endswith("key.bias"):
            assert (got[name] - wanted).norm() < 2e-3 * (wanted - start[name]).norm(), name


@pytest.fixture
def lowest_layer_rows():
    """The rows that have passed through the lowest layer, by their tokens."""
    seen, current = Counter(), []

    def note(module, args, kwargs, output):
        if isinstance(module, BertEmbeddings):
            current[:] = [tuple(token for token in row if token) for row in kwargs["input_ids"].tolist()]
        elif isinstance(module, BertSelfAttention) and module.layer_idx == 0:
            seen.update(current)

    with torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True):
        yield seen


def test_stages_runners_and_blends_share_one_pass_over_each_row(task, tmp_path, lowest_layer_rows):
    first = runner_for(task, tmp_path / "first", dropout=0.1)
    baseline = trained_by(first, Stage.of_classifier("baseline", task.classifier(task.model.source)))
    baseline.logits(task.data.train)
    second = first.for_candidate("second")
    guide = trained_by(second, Stage("guide", start="baseline"))
    main = trained_by(second, Stage("main", toward(guide, [2, 3]), start="baseline"))
    blend = baseline.load()
    blend.load_state_dict(
        {k: v.lerp(blend.state_dict()[k], 0.5) for k, v in main.load().state_dict().items()}
    )
    others = examples_of(range(ROWS)[::-1])
    got = main.predict(blend, others, np.arange(20))

    assert len(lowest_layer_rows) >= ROWS
    # The checks run two rows and a probe plainly.
    assert sum(count > 1 for count in lowest_layer_rows.values()) <= 5
    wanted = blend(**task.model.collator(others)(np.arange(20))).logits
    torch.testing.assert_close(torch.from_numpy(got), wanted)


def test_other_lower_weights_get_their_own_states(task, tmp_path):
    stage = trained_by(runner_for(task, tmp_path), Stage("main"))
    stage.logits(task.data.train)
    model = stage.load()
    model.bert.embeddings.word_embeddings.weight.data[-1] += torch.arange(16)
    wanted = model(**task.model.collator(task.data.train)(np.arange(ROWS))).logits
    torch.testing.assert_close(torch.from_numpy(stage.predict(model, task.data.train)), wanted)


def test_the_memory_limit_holds_and_changes_no_bit(task, tmp_path):
    ample, tight = (runner_for(task, tmp_path / str(n), dropout=0.1, cache_gib=n / 2**30) for n in (1e9, 8e3))
    files = [
        (trained_by(each, Stage("main")).folder / "model.safetensors").read_bytes() for each in (ample, tight)
    ]
    assert files[0] == files[1]
    assert 0 < sum(each.nbytes for (each,) in tight.lower_states.entries.values()) <= 8e3
    assert len(tight.lower_states.entries) < ROWS / 2


def test_half_precision_saves_the_lower_layers_unrounded(task, tmp_path):
    got = load_file(
        trained_by(runner_for(task, tmp_path, "bf16"), Stage("main")).folder / "model.safetensors"
    )
    start = task.model.build(None).state_dict()
    assert all(
        torch.equal(got[name], start[name]) == name.startswith(LOWER) for name in start if "weight" in name
    )


def test_what_cannot_be_cut_is_refused_and_a_small_bias_model_trains_whole(task, tmp_path):
    with pytest.raises(InputError, match=r"top_layers is 4.* only 3"):
        runner_for(task, tmp_path, top_layers=4).check([Stage("main")])
    with pytest.raises(InputError, match="top_layers and lora"):
        runner_for(replace(task, model=task.model.with_lora(Lora())), tmp_path).check([Stage("main")])
    shared = replace(task.model, config=build_family("albert", 0).config)
    with pytest.raises(InputError, match="no single stack"):
        runner_for(replace(task, model=shared), tmp_path).check([Stage("main")])
    runner = runner_for(task, tmp_path / "low")
    with pytest.raises(InputError, match=r"up to layer 2.*method\.layers"):
        trained_by(runner, Stage("main", toward(trained_by(runner, Stage("guide")), [1, 2])))
    small = task.spec(NewModel(layers=1, width=8, heads=2))
    cut, whole = (
        trained_by(runner_for(task, tmp_path, top_layers=n), Stage("bias", model=small)) for n in (2, None)
    )
    assert cut.key == whole.key


class OneBatch:
    def __init__(self):
        self.inputs = {name: each for name, each in batch_with_end_tokens().items() if name != "labels"}
        self.lengths = self.inputs["attention_mask"].sum(1).numpy()

    def __call__(self, rows):
        return {name: each[rows] for name, each in self.inputs.items()}


@pytest.mark.parametrize(
    "family", ["bert", "roberta", "distilbert", "deberta-v2", "modernbert", "mpnet", "gpt2", "llama", "fnet"]
)
def test_cached_states_give_the_plain_gradient_or_step_aside(family):
    changes = {"relative_attention": True, "pos_att_type": ["c2p"]} if family == "deberta-v2" else {}
    model, collator = build_family(family, 0, torch.float32, **changes), OneBatch()
    train_only_top(model, 1)
    model.eval()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    assert set(stack_of(model)[1].parameters()) < set(trained)
    assert not any(each.requires_grad for name, each in model.named_parameters() if "embeddings" in name)
    fast_paths = fast_paths_for(model, collator, Frozen(1, RowCache(1e9)))
    # FNet mixes its padding in, so a row has no state of its own.
    assert (fast_paths.lower is None) == (family == "fnet")
    wanted = torch.autograd.grad(model(**collator.inputs).logits.square().sum(), trained)
    with fast_paths.applied():
        got = torch.autograd.grad(model(**collator.inputs).logits.square().sum(), trained)
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)


def test_a_killed_run_on_two_ranks_ends_with_the_same_bits(tmp_path):
    settings = ("model.layers=2", "train.top_layers=1", "method.layers=[1, 2]")
    run = Run(tmp_path, *settings, ranks=2)
    wanted = run.finish_and_rewind(BEFORE_MAIN + 6)
    assert "main: going on from step 4" in run.finish()
    assert run.results() == wanted
