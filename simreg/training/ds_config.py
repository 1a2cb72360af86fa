"""A DeepSpeed config, shipped or the user's, with its "auto" values filled from the recipe."""

import copy
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import hjson

from simreg.errors import InputError, suggest
from simreg.settings import Precision, Train

_SHIPPED = files("simreg.ds_configs")
_BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def shipped_configs() -> list[str]:
    return sorted(
        file.name.removesuffix(".json") for file in _SHIPPED.iterdir() if file.name.endswith(".json")
    )


@dataclass(frozen=True)
class DeepSpeedConfig:
    name: str
    entries: dict[str, Any]
    precision: Precision

    @classmethod
    def open(cls, name: str, precision: Precision | None) -> Self:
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
        if not isinstance(entries, dict):
            raise InputError(f"{name} is not a DeepSpeed config: it must hold one JSON object.")
        if "bfloat16" in entries:
            entries["bf16"] = entries.pop("bfloat16")
        if entries.get("torch_autocast", {}).get("enabled"):
            raise InputError(
                f"{name}: torch_autocast is not supported. Remove it and set `precision` in the recipe."
            )
        halves: tuple[Precision, ...] = ("bf16", "fp16")
        stated = next((half for half in halves if entries.get(half, {}).get("enabled") is True), None)
        return cls(name, entries, precision or stated or "fp32")

    @property
    def stage(self) -> int:
        return self.entries.get("zero_optimization", {}).get("stage", 0)

    def resolve(self, settings: Train, ranks: int) -> "EngineConfig":
        entries = copy.deepcopy(self.entries)
        for half in ("bf16", "fp16"):
            self._agree(
                entries.setdefault(half, {}), "enabled", self.precision == half, f"{half}.", "precision"
            )
        micro_batch = self._micro_batch(entries, settings.batch_size, ranks)
        betas, epsilon = self._take_optimizer(entries.pop("optimizer", None), settings)
        self._take_scheduler(entries.pop("scheduler", None), settings)
        # The step accumulates over its own chunks, so DeepSpeed sees one micro-batch per update.
        entries |= {
            "train_micro_batch_size_per_gpu": -(-settings.batch_size // ranks),
            "gradient_accumulation_steps": 1,
            "managed_gradient_accumulation": self.stage > 0,
            "zero_force_ds_cpu_optimizer": False,
        }
        return EngineConfig(_without_auto(entries), micro_batch, betas, epsilon)

    def _agree(self, section: dict[str, Any], key: str, value: Any, prefix: str, recipe_key: str) -> None:
        if section.get(key, "auto") not in ("auto", value):
            raise InputError(
                f"{self.name} sets {prefix}{key} to {section[key]}, but the recipe's {recipe_key} makes it {value}. "
                'Change one of them, or write "auto" there.'
            )
        section[key] = value

    def _micro_batch(self, entries: dict[str, Any], batch_size: int, ranks: int) -> int | None:
        self._agree(entries, "train_batch_size", batch_size, "", "train.batch_size")
        _, micro, accumulation = (
            _without_auto({key: entries.pop(key, "auto")}).get(key) for key in _BATCH_KEYS
        )
        if micro and accumulation and micro * accumulation * ranks != batch_size:
            raise InputError(
                f"{self.name} gives a batch of {micro} x {accumulation} accumulation steps x {ranks} ranks, but the "
                f'recipe\'s train.batch_size is {batch_size}. Change one of them, or write "auto" there.'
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
                f"{self.name} asks for the scheduler {section.get('type')}, but recipes warm up and decay linearly. "
                "Remove that section, or use WarmupDecayLR."
            )
        params, prefix = section.get("params", {}), "scheduler.params."
        self._agree(params, "warmup_min_lr", 0, prefix, "schedule")
        self._agree(params, "warmup_type", "linear", prefix, "schedule")
        self._agree(params, "warmup_max_lr", settings.lr, prefix, "train.lr")
        self._agree(params, "total_num_steps", "auto", prefix, "length, which differs by stage,")
        self._agree(params, "warmup_num_steps", "auto", prefix, "train.warmup")


@dataclass(frozen=True)
class EngineConfig:
    entries: dict[str, Any]
    # The most examples in one forward pass, where the user's file says.
    micro_batch: int | None
    betas: tuple[float, float]
    epsilon: float


def _without_auto(section: dict[str, Any]) -> dict[str, Any]:
    """What the recipe has no word on falls back to DeepSpeed's default."""
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in section.items()
        if value != "auto"
    }
