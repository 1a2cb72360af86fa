"""DeepSpeed, imported quietly when a run needs it, and its config with the "auto" values filled in."""

import copy
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Self

import hjson
import torch
from pydantic import ValidationError

from simreg.errors import InputError, suggest
from simreg.models.cpu_products import gains_from_bf16
from simreg.support.ranks import world
from simreg.support.settings import Precision, Train
from simreg.training.monitors import MONITORS, Sections

_SHIPPED = files("simreg.training.ds_configs")
_BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_SECTIONS = ("bf16", "bfloat16", "fp16", "optimizer", "scheduler", "torch_autocast", "zero_optimization")
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def default_precision(width: int) -> Precision:
    """For a new run. With bf16 weights, ZeRO-0 would check and clip each gradient in turn, on the host."""
    is_faster = world.gpu_has_bf16() or (world.device().type == "cpu" and gains_from_bf16(width))
    return "bf16-mixed" if is_faster else "fp32"


def has_one_gpu() -> bool:
    return world.device().type == "cuda" and world.size() == 1


def shipped_configs() -> list[str]:
    return sorted(
        file.name.removesuffix(".json") for file in _SHIPPED.iterdir() if file.name.endswith(".json")
    )


@dataclass(frozen=True)
class DeepSpeedConfig:
    name: str
    entries: dict[str, Any]
    precision: Precision
    # Apart from the entries, since they change nothing that a run computes.
    monitors: Sections
    # Whether ZeRO is left out, since one GPU has nobody to share with and would only pay for it.
    is_alone: bool = False

    @classmethod
    def open(
        cls, name: str, precision: Precision | None, default: Precision = "fp32", began_alone: bool = False
    ) -> Self:
        """`default` holds where neither the recipe's `precision` nor the file has a word on it.

        A run that `began_alone` on one GPU keeps the precision that it had there.
        """
        file = _SHIPPED / f"{name}.json" if name in shipped_configs() else Path(name).expanduser()
        if not file.is_file():
            raise InputError(
                f"deepspeed: '{name}' is no file and no shipped config. {suggest(name, shipped_configs())}"
            )
        try:
            # The parser that DeepSpeed itself uses, which allows comments.
            entries = hjson.loads(file.read_text(encoding="utf-8-sig"), object_pairs_hook=dict)
        except ValueError as error:
            raise InputError(f"{name} is not a DeepSpeed config in JSON: {error}.") from None
        if not isinstance(entries, dict) or not entries:
            raise InputError(f"{name} is not a DeepSpeed config: it must hold one JSON object with settings.")
        clipping = entries.get("gradient_clipping", "auto")
        if clipping != "auto" and not (isinstance(clipping, int | float) and clipping >= 0):
            raise InputError(f"{name}: gradient_clipping must be a number, 0 or more, not {clipping!r}.")
        for key in (*_SECTIONS, *MONITORS):
            if not isinstance(entries.get(key, {}), dict):
                raise InputError(f"{name}: {key} must be a JSON object, not {entries[key]!r}.")
        if "bfloat16" in entries:
            entries["bf16"] = entries.pop("bfloat16")
        if entries.get("torch_autocast", {}).get("enabled"):
            raise InputError(
                f"{name}: torch_autocast is not supported. Remove it and set `precision` in the recipe."
            )
        halves: tuple[Precision, ...] = ("bf16", "fp16")
        stated = next((half for half in halves if entries.get(half, {}).get("enabled") is True), None)
        zero = entries.get("zero_optimization", {})
        began_alone = began_alone and not _offloads(zero)
        if entries.get(default.removesuffix("-mixed"), {}).get("enabled") is False:
            default = "fp32"
        elif default == "bf16-mixed" and zero.get("stage") in (1, 2, 3) and not began_alone:
            # Sharding is for memory, and there the float32 weights are sharded too.
            default = "bf16"
        sections = {key: _without_auto(entries.pop(key, {})) for key in MONITORS}
        enabled_monitors = {key: each for key, each in sections.items() if each.get("enabled")}
        return cls(
            name, entries, precision or stated or default, enabled_monitors, began_alone and has_one_gpu()
        )

    @property
    def weights_dtype(self) -> torch.dtype:
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.precision, torch.float32)

    def autocast(self) -> torch.autocast:
        """Under "bf16-mixed" the engine is in float32, and only the forward pass is under this."""
        return torch.autocast(world.device().type, torch.bfloat16, self.precision == "bf16-mixed")

    @property
    def stage(self) -> int:
        stage = self._zero.get("stage", 0)
        if stage not in range(4):
            raise InputError(f"{self.name}: zero_optimization.stage must be 0, 1, 2 or 3, not {stage!r}.")
        return 0 if self.is_alone else stage

    @property
    def _zero(self) -> dict[str, Any]:
        return _without_auto(self.entries.get("zero_optimization", {}))

    def resolve(self, settings: Train, ranks: int) -> "EngineConfig":
        entries = copy.deepcopy(self.entries)
        if self.is_alone:
            entries.pop("zero_optimization", None)
        for half in ("bf16", "fp16"):
            self._agree(
                entries.setdefault(half, {}), "enabled", self.precision == half, f"{half}.", "precision"
            )
        # The batches arrive in the right precision, and this would round the loss too.
        entries["fp16"].pop("auto_cast", None)
        micro_batch = self._micro_batch(entries, settings.batch_size, ranks)
        betas, epsilon = self._take_optimizer(entries.pop("optimizer", None), settings)
        self._take_scheduler(entries.pop("scheduler", None), settings)
        # These reduce during each backward pass unless told to coalesce, which only the managed mode can.
        coalesces = self.stage == 2 or (self.stage == 1 and bool(self._zero.get("overlap_comm")))
        # The step accumulates over its own chunks, so DeepSpeed sees one micro-batch per update.
        entries |= {
            "train_micro_batch_size_per_gpu": -(-settings.batch_size // ranks),
            "gradient_accumulation_steps": 1,
            "managed_gradient_accumulation": coalesces,
            "zero_force_ds_cpu_optimizer": False,
        }
        # Its timer waits for the device twice a step.
        entries.setdefault("timers", {"throughput": {"enabled": False}})
        clipping = 0.0
        if self.stage == 0 and self.weights_dtype == torch.float32:
            # Here DeepSpeed would launch two kernels for each weight, and wait for the device twice.
            clipping, entries["gradient_clipping"] = _without_auto(entries).get("gradient_clipping", 1.0), 0.0
        entries = _without_auto(entries)
        config = EngineConfig(self.name, entries, self.stage, micro_batch, betas, epsilon, clipping)
        if self.name not in shipped_configs() or self.precision in ("bf16", "fp16"):
            self._ask_deepspeed(config)
        return config

    def _ask_deepspeed(self, config: "EngineConfig") -> None:
        """Its engine would refuse the same, but only after the run has claimed its folder."""
        deepspeed = import_deepspeed()
        device = deepspeed.get_accelerator()
        usable = {"fp32": True, "bf16": device.is_bf16_supported(), "fp16": device.is_fp16_supported()}
        if not usable.get(self.precision, True):
            choices = " or ".join(name for name, works in usable.items() if works)
            raise InputError(f"DeepSpeed has no {self.precision} on this device. Set precision to {choices}.")
        entries = config.entries | {key: self.monitors[key] for key in self.monitors.keys() & MONITORS}
        with refusals_explained(self.name, entries):
            deepspeed.DeepSpeedConfig(copy.deepcopy(entries))

    def _agree(self, section: dict[str, Any], key: str, value: Any, prefix: str, recipe_key: str) -> None:
        if section.get(key, "auto") not in ("auto", value):
            raise InputError(
                f"{self.name} sets {prefix}{key} to {section[key]}, but the recipe's {recipe_key} "
                f'makes it {value}. Change one of them, or write "auto" there.'
            )
        section[key] = value

    def _micro_batch(self, entries: dict[str, Any], batch_size: int, ranks: int) -> int | None:
        self._agree(entries, "train_batch_size", batch_size, "", "train.batch_size")
        _, micro, accumulation = (
            _without_auto({key: entries.pop(key, "auto")}).get(key) for key in _BATCH_KEYS
        )
        if any(size is not None and (type(size) is not int or size < 1) for size in (micro, accumulation)):
            raise InputError(f'{self.name}: {" and ".join(_BATCH_KEYS[1:])} must be 1 or more, or "auto".')
        if micro and accumulation and micro * accumulation * ranks != batch_size:
            raise InputError(
                f"{self.name} gives a batch of {micro} x {accumulation} accumulation steps x {ranks} ranks, "
                f"but the recipe's train.batch_size is {batch_size}. "
                'Change one of them, or write "auto" there.'
            )
        return micro or (accumulation and -(-batch_size // (ranks * accumulation)))

    def _take_optimizer(self, section: Any, settings: Train) -> tuple[tuple[float, float], float]:
        """DeepSpeed's own AdamW needs a compiler, so its settings go to torch's."""
        if section is None:
            return _BETAS, _EPSILON
        params = section.get("params", {})
        if str(section.get("type")).lower() not in ("adam", "adamw") or params.get("adam_w_mode") is False:
            raise InputError(
                f"{self.name} asks for another optimizer than the recipe's AdamW. Remove that section."
            )
        self._agree(params, "lr", settings.lr, "optimizer.params.", "train.lr")
        self._agree(params, "weight_decay", settings.weight_decay, "optimizer.params.", "train.weight_decay")
        stated = _without_auto(params)
        return tuple(stated.get("betas", _BETAS)), stated.get("eps", _EPSILON)

    def _take_scheduler(self, section: Any, settings: Train) -> None:
        if section is None:
            return
        if section.get("type") != "WarmupDecayLR":
            raise InputError(
                f"{self.name} asks for the scheduler {section.get('type')}, but recipes warm up and decay "
                "linearly. Remove that section, or use WarmupDecayLR."
            )
        params, prefix = section.get("params", {}), "scheduler.params."
        self._agree(params, "warmup_min_lr", 0, prefix, "schedule")
        self._agree(params, "warmup_type", "linear", prefix, "schedule")
        self._agree(params, "warmup_max_lr", settings.lr, prefix, "train.lr")
        self._agree(params, "total_num_steps", "auto", prefix, "length, which differs by stage,")
        self._agree(params, "warmup_num_steps", "auto", prefix, "train.warmup")


@dataclass(frozen=True)
class EngineConfig:
    name: str
    entries: dict[str, Any]
    stage: int
    # The most examples in one forward pass, where the user's file says.
    micro_batch: int | None
    betas: tuple[float, float]
    epsilon: float
    # The norm to clip the gradient to. 0 where nothing is clipped, or DeepSpeed does it.
    clipping: float

    @property
    def is_plain(self) -> bool:
        """Whether the optimizer updates the model's own float32 weights."""
        return self.stage == 0 and not any(self.entries[half]["enabled"] for half in ("bf16", "fp16"))


@contextmanager
def refusals_explained(name: str, entries: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        # DeepSpeed checks each section apart, and its error does not say which.
        keys = (
            key
            for key, value in _dotted(entries)
            if f".{key}".endswith(f".{place}") and value == problem["input"]
        )
        key = next(keys, place or error.title)
        raise InputError(f"DeepSpeed refuses {name}: {key}: {problem['msg']}.") from None
    except (
        ValueError,
        AssertionError,
        NotImplementedError,
        import_deepspeed().DeepSpeedConfigError,
    ) as error:
        raise InputError(f"DeepSpeed refuses {name}: {' '.join(str(error).split())}") from None


def _dotted(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        yield prefix + key, value
        yield from _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else ()


def _offloads(zero: dict[str, Any]) -> bool:
    sections = (value for key, value in zero.items() if key.startswith(("offload_", "cpu_offload")))
    return any(each.get("device", "none") != "none" if isinstance(each, dict) else each for each in sections)


def _without_auto(section: dict[str, Any]) -> dict[str, Any]:
    """What the recipe has no word on falls back to DeepSpeed's default."""
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in section.items()
        if value != "auto"
    }


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def import_deepspeed() -> Any:
    # Its log lines, written to standard output, would bury ours.
    logging.getLogger("DeepSpeed").addFilter(_is_error)
    # It calls collectives by names that torch has deprecated, which warn at every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    if world.device().type == "cpu":
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    import deepspeed

    # This optional CPU collective takes minutes to compile at first start; gloo does the same job.
    # Reading the table would fill it, by trial compilations that print errors such as `cannot find -laio`.
    vars(deepspeed.ops).setdefault("__compatible_ops__", {})["deepspeed_shm_comm"] = False
    return deepspeed


def load_without_code(path: str, map_location: Any = None) -> Any:
    from deepspeed.runtime.fp16 import loss_scaler
    from deepspeed.runtime.zero.config import ZeroStageEnum
    from deepspeed.utils.tensor_fragment import fragment_address

    records = [loss_scaler.LossScaler, loss_scaler.DynamicLossScaler, ZeroStageEnum, fragment_address]
    with torch.serialization.safe_globals(records):
        try:
            return torch.load(path, map_location, weights_only=True)
        except UnpicklingError:
            names = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(path))
            raise InputError(
                f"{path} is not loaded, because that would run code ({names}). "
                "Delete the folder that it is in to go on without it."
            ) from None
