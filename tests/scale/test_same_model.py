"""One rank, two ranks and a plain PyTorch loop on dense matrices reach the same weights."""

import pytest
import torch
import transformers as tf

from simreg.data.examples import Examples
from simreg.models.tokenizer import new_tokenizer
from tests.regularizer.models import build
from tests.scale.one_stage import Case, plain_loop, ragged_examples, train_cases
from tests.scale.processes import results_of

# A few examples a chunk, and not equally many chunks on each rank.
ACCUMULATING = {"token_budget": 24}
# By default ZeRO-3 leaves small weights whole, and here all are small.
EVERY_WEIGHT_SHARDED = {"zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0}}


def trained(cases, folder, ranks):
    (folder / str(ranks)).mkdir()
    return results_of(train_cases, cases, folder / str(ranks), ranks=ranks)[0]


def distance(weights, others, start):
    """As a share of the way moved. Softmax ignores the keys' bias, so its gradient is pure rounding."""
    names = [name for name in weights if not name.endswith("key.bias")]
    apart = torch.cat([(weights[name] - others[name]).flatten() for name in names])
    moved = torch.cat([(others[name] - start[name]).flatten() for name in names])
    return float(apart.norm() / moved.norm())


def assert_tracks_plain_loop(case, weights, log, tolerance=1e-4):
    start, end, losses = plain_loop(case)
    assert weights.keys() == end.keys()
    assert any("similarity" in line for line in log) and not all("similarity" in line for line in log)
    assert [line["loss"] for line in log] == pytest.approx(losses, abs=max(tolerance / 4, 1e-4))
    assert distance(weights, end, start) < tolerance
    return start


@pytest.mark.parametrize("config", ["zero0", "zero1", "zero2", "zero2-offload", "zero3"])
def test_one_and_two_ranks_agree(config, tmp_path):
    # The first has one chunk on each rank, and the second unequally many.
    whole, chunked = (
        Case(config),
        Case(config, "representations" if config == "zero3" else "gradients", ACCUMULATING),
    )
    cases = {"whole": whole, "chunked": chunked}
    if config in ("zero0", "zero2"):
        cases |= {"gradients": Case(config, "gradients"), "representations": Case(config, train=ACCUMULATING)}
    together = trained(cases, tmp_path, ranks=2)
    starts = {name: assert_tracks_plain_loop(case, *together[name]) for name, case in cases.items()}
    alone = trained({"chunked": chunked}, tmp_path, ranks=1)
    assert distance(together["chunked"][0], alone["chunked"][0], starts["chunked"]) < 1e-4


def test_a_rank_with_no_rows_keeps_in_step(tmp_path):
    cases = {
        "zero0": Case("zero0", biased=1),
        "zero2": Case("zero2", biased=1),
        "zero2, plain": Case("zero2", biased=22),
        "zero3": Case("zero3", biased=1),
    }
    for name, result in trained(cases, tmp_path, ranks=2).items():
        assert_tracks_plain_loop(cases[name], *result)


def test_half_precision_tracks_float32(tmp_path):
    cases = {
        (config, precision): Case(config, target, ACCUMULATING, precision)
        for config, precision, target in [
            ("zero0", "fp16", "representations"),
            ("zero1", "bf16", "representations"),
            ("zero2", "fp16", "gradients"),
            ("zero3", "bf16", "representations"),
        ]
    }
    for name, (weights, log) in trained(cases, tmp_path, ranks=2).items():
        assert {tensor.dtype for tensor in weights.values()} == {torch.float32}
        # The optimizer's own copies, not the rounded ones that the model ran on.
        matrix = next(tensor for key, tensor in weights.items() if key.endswith("query.weight"))
        assert not matrix.equal(matrix.half().float()) and not matrix.equal(matrix.bfloat16().float())
        assert ("loss_scale" in log[0]) == (name[1] == "fp16")
        assert_tracks_plain_loop(cases[name], weights, log, tolerance=0.4)


def test_zero3_saves_a_whole_model_that_reads_weights_outside_their_module(tmp_path):
    """DeBERTa's encoder takes its relative embeddings' weight without calling them."""
    tokenizer = new_tokenizer(Examples.from_columns("ragged", ragged_examples(23)[0], None, None))
    tokenizer.save_pretrained(tmp_path / "deberta")
    build("deberta-v1", 0, torch.float32, num_hidden_layers=2).save_pretrained(tmp_path / "deberta")
    case = Case(
        EVERY_WEIGHT_SHARDED, train={"max_steps": 3, "token_budget": 40}, model=str(tmp_path / "deberta")
    )
    assert_tracks_plain_loop(case, *trained({"deberta": case}, tmp_path, ranks=2)["deberta"])
    _, loading = tf.AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "2/0/main", output_loading_info=True
    )
    assert not any(loading.values())


def test_a_users_own_deepspeed_file(tmp_path):
    as_for_the_trainer = {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": 2,
        "gradient_clipping": "auto",
        "bf16": {"enabled": "auto"},
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "weight_decay": "auto"}},
        "scheduler": {
            "type": "WarmupDecayLR",
            "params": {"warmup_max_lr": "auto", "total_num_steps": "auto"},
        },
        "zero_optimization": {"stage": 1, "overlap_comm": True, "reduce_bucket_size": "auto"},
    }
    cases = {"auto": Case(as_for_the_trainer), "no clipping": Case({"gradient_clipping": 0})}
    results = trained(cases, tmp_path, ranks=2)
    start = assert_tracks_plain_loop(cases["auto"], *results["auto"])
    assert distance(results["no clipping"][0], results["auto"][0], start) > 1e-2


def test_the_automatic_weight_is_that_of_the_global_batch(tmp_path):
    cases = {"auto": Case("zero3", train={"max_steps": 2}, weight=None, biased=23)}
    alone, together = (trained(cases, tmp_path, ranks)["auto"][1] for ranks in (1, 2))
    assert alone[0]["weight"] == together[0]["weight"] != 1
