"""A user's DeepSpeed file is honoured, and what conflicts with the recipe is refused before any training."""

import json

import pytest

from simreg.errors import InputError
from simreg.support.settings import Train
from simreg.training.ds_config import DeepSpeedConfig, shipped_configs
from simreg.training.monitors import sections_for
from tests.scale.runs import Run, assert_one_line


def resolved(folder, content, precision=None):
    file = folder / "mine.json"
    file.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return DeepSpeedConfig.open(str(file), precision).resolve(Train(batch_size=64, lr=1e-3), ranks=2)


def test_the_shipped_configs():
    stages = {name: DeepSpeedConfig.open(name, None).stage for name in shipped_configs()}
    assert stages == {"zero0": 0, "zero1": 1, "zero2": 2, "zero2-offload": 2, "zero3": 3}


@pytest.mark.parametrize(
    ("content", "micro_batch"),
    [
        ({"train_batch_size": "auto"}, None),
        ({"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": "auto"}, 4),
        ({"train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": 4}, 8),
        (
            {"train_batch_size": 64, "train_micro_batch_size_per_gpu": 16, "gradient_accumulation_steps": 2},
            16,
        ),
        ('\ufeff{\r\n  // a comment\r\n  "train_micro_batch_size_per_gpu": 2,\r\n}', 2),
    ],
)
def test_batch_keys_set_the_size_of_a_chunk(tmp_path, content, micro_batch):
    assert resolved(tmp_path, content).micro_batch == micro_batch


def test_the_files_own_values_are_kept(tmp_path):
    config = resolved(
        tmp_path,
        {
            "bfloat16": {"enabled": True},
            "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "betas": [0.8, 0.9], "eps": 1e-6}},
            "zero_optimization": {"stage": 2, "allgather_bucket_size": 1000, "reduce_bucket_size": "auto"},
        },
    )
    assert (config.betas, config.epsilon, config.entries["bf16"]) == ((0.8, 0.9), 1e-6, {"enabled": True})
    assert config.entries["zero_optimization"] == {"stage": 2, "allgather_bucket_size": 1000}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train_batch_size": 32}, "train.batch_size makes it 64"),
        (
            {"train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 2},
            "8 x 2 accumulation steps x 2",
        ),
        ({"gradient_accumulation_steps": 0}, "must be 1 or more"),
        ({"bf16": {"enabled": True}}, "precision makes it False"),
        ({"bf16": True}, "bf16 must be a JSON object"),
        ({"optimizer": {"type": "AdamW", "params": {"lr": 0.1}}}, "train.lr makes it 0.001"),
        ({"optimizer": {"type": "Lamb"}}, "another optimizer"),
        ({"scheduler": {"type": "OneCycle"}}, "scheduler OneCycle"),
        ({"zero_optimization": {"stage": "2"}}, "must be 0, 1, 2 or 3"),
        (
            {"zero_optimization": {"stage": 2, "overlap_com": True}},
            "DeepSpeed refuses .* zero_optimization.overlap_com",
        ),
        ({"compile": {"disable": False}}, "DeepSpeed refuses .* compile.disable"),
        ({"gradient_clipping": "1.0"}, "must be a number"),
        ("", "one JSON object"),
        ("[1, 2]", "one JSON object"),
        ('{"bf16": {', "not a DeepSpeed config"),
    ],
)
def test_conflicts_and_mistakes(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        resolved(tmp_path, content, precision="fp32")


def test_gradients_under_zero3_are_refused_at_start_up(tmp_path):
    run = Run(tmp_path, "deepspeed=zero3", "method.target=gradients")
    assert_one_line(run.attempt(), 2, "zero2")
    assert not run.output.exists()


def test_a_monitor_needs_its_package():
    with pytest.raises(InputError, match="pip install comet_ml"):
        sections_for([], {"comet": {"enabled": True}})
