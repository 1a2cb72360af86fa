"""One stage's job, and its plan as the regularizer that takes its steps."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn

from simreg.errors import InputError
from simreg.models.lora import has_adapter, share_frozen_weights
from simreg.models.lower_states import Frozen
from simreg.models.spec import fast_paths_for
from simreg.step import Guide, Network, OwnedRegularizer, copy_head
from simreg.support.console import say, say_once
from simreg.support.ranks import world
from simreg.support.settings import Train
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig, EngineConfig
from simreg.training.schedule import GUIDE_INPUTS, Batches, Schedule, seed_step
from simreg.training.stopping import Validation

_BATCHES_FOR_WEIGHT = 4
# The width for which the default chunks were chosen.
_BASE_WIDTH = 768


@dataclass(frozen=True)
class Job:
    name: str
    batches: Batches
    settings: Train
    deepspeed: DeepSpeedConfig
    files: OwnFiles
    # Holds the log and the checkpoints until the stage is finished.
    work: Path
    frozen: Frozen | None = None
    validation: Validation | None = None
    # Whether unbiased CKA's look for a long row is read with the log, in place of in each step.
    reads_late: bool = True


class Objective:
    """Make it before the engine: `weight: auto` is measured while the model is whole and in float32."""

    def __init__(
        self, job: Job, model: nn.Module, schedule: Schedule, config: EngineConfig, has_fast_paths: bool
    ) -> None:
        batches, settings = job.batches, job.settings
        self._fast_paths = [fast_paths_for(model, batches.collator, job.frozen)] if has_fast_paths else []
        # Packed, padding costs little, and a narrow model's time goes to each chunk's overhead.
        packing = self._fast_paths[0].packing if self._fast_paths else None
        self._options: dict[str, Any] = {
            "step": settings.step,
            "criterion": batches.plan.criterion,
            "token_budget": settings.token_budget,
            "micro_batch": config.micro_batch,
            "copy_head": False,
            "chunk_factor": min(max(_BASE_WIDTH // packing.width, 1), 4) if packing else 1,
            "reads_late": job.reads_late,
            "tell": say_once,
        }
        self._guides: list[Guide] = []
        self._layers: list[tuple[Any, Any]] = []
        self.weight = 0.0
        regularization = batches.plan.regularization
        if regularization is None:
            return
        guide = regularization.guide().requires_grad_(False)
        if has_adapter(model) and config.stage < 3:
            # ZeRO-3 fetches each shard only for the model's own passes.
            share_frozen_weights(model, guide)
        guide.to(world.device())
        if regularization.copy_head:
            copy_head(Network(model, "model"), Network(guide, "guide"))
        if has_fast_paths:
            self._fast_paths.append(
                other := fast_paths_for(guide, regularization.guide_collator or batches.collator, job.frozen)
            )
            if other.lower and other.lower.digest != getattr(self._fast_paths[0].lower, "digest", None):
                # Nothing else would read its lower states, and it has a cache of its own.
                other.lower = None
        inputs = GUIDE_INPUTS if regularization.guide_collator else None
        self._guides = [Guide(guide, inputs=inputs, same_tokenizer=True)]
        self._options |= regularization.options
        self.weight = 1.0 if regularization.weight is None else regularization.weight
        unit = self.regularizer(model)
        self._layers = unit.layer_pairs
        if job.frozen and self._options.get("target") != "gradients":
            cut = len(Network(model, "model").stack) - job.frozen.top_layers
            if all(isinstance(own, int) and own <= cut for own, _ in self._layers):
                raise InputError(
                    f"train.top_layers freezes the model up to layer {cut}, so the similarity would train "
                    "nothing. Put a higher layer in method.layers."
                )
        if regularization.weight is None:
            seed_step(settings.seed, 0, world.rank())
            draws = islice((draw for draw in schedule if draw.regularized), _BATCHES_FOR_WEIGHT)
            samples = (batches(draw, torch.float32) for draw in draws)
            with job.deepspeed.autocast():
                self.weight = _automatic_weight(unit, samples, regularization.gradient_ratio)
            say(f"{job.name}: method.weight: auto is {self.weight:g}")
        guide.to(job.deepspeed.weights_dtype)

    @contextmanager
    def fast_paths(self, is_regularized: bool = False) -> Iterator[None]:
        """Without the work that such a step does not read. A plain one reads only the logits."""
        with ExitStack() as stack:
            pairs = self._layers if is_regularized else []
            gradients, tokens = self._options.get("target") == "gradients", self._options.get("tokens", "all")
            for side, fast_paths in enumerate(self._fast_paths):
                stack.enter_context(fast_paths.applied([pair[side] for pair in pairs], gradients, tokens))
            yield

    def regularizer(self, model: nn.Module) -> OwnedRegularizer:
        return OwnedRegularizer(
            model, self._guides, weight=self.weight, fast_paths=self.fast_paths, **self._options
        )


def _automatic_weight(unit: OwnedRegularizer, batches: Iterable[dict[str, Any]], ratio: float) -> float:
    """`unit` has weight 1. Measured once, before training: on biased examples the cross-entropy's gradient
    soon vanishes, and a weight that followed it would vanish too."""
    task = term = 0.0
    for batch in batches:
        task += unit.gradient_norm(batch, is_regularized=False)
        term += unit.gradient_norm(
            batch | {"weights": torch.zeros(len(batch["labels"]))}, is_regularized=True
        )
    if not term > 0:
        raise InputError(
            "method.weight: auto found no gradient of the similarity to balance. Choose other method.layers "
            "or method.tokens, or a larger train.batch_size."
        )
    return float(f"{ratio * task / term:.2g}")
