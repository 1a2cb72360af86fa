"""One stage's job, and its plan as the `Regularizer` objects that take its steps."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn

from simreg.console import say
from simreg.errors import InputError
from simreg.models.lora import has_adapter, share_frozen_weights
from simreg.models.lower_states import Frozen
from simreg.models.spec import fast_paths_for
from simreg.ranks import world
from simreg.regularizer import Guide, Regularizer
from simreg.regularizer.chunking import Budget
from simreg.regularizer.head import copy_head
from simreg.regularizer.network import Network
from simreg.settings import Train
from simreg.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig, EngineConfig
from simreg.training.schedule import GUIDE_INPUTS, Batches, Schedule, seed_step

# Below this a chunk is one example, whatever the budget.
_LEAST_TOKEN_BUDGET = 16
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


class Objective:
    """Make it before the engine: `weight: auto` is measured while the model is whole and in float32."""

    def __init__(
        self, job: Job, model: nn.Module, schedule: Schedule, config: EngineConfig, has_fast_paths: bool
    ) -> None:
        batches, settings, self._autocast = job.batches, job.settings, job.deepspeed.autocast
        self._fast_paths = [fast_paths_for(model, batches.collator, job.frozen)] if has_fast_paths else []
        self._shared: dict[str, Any] = {
            "criterion": batches.plan.criterion,
            "token_budget": settings.token_budget,
            "micro_batch": config.micro_batch,
            "copy_head": False,
        }
        self._guide: Guide | None = None
        self._options: dict[str, Any] = {}
        self.weight = 0.0
        # For each replayed chunk of the step in hand, whether it gave another result.
        self.mismatches: list[torch.Tensor] = []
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
        self._guide, self._options = Guide(guide, inputs=inputs, same_tokenizer=True), regularization.options
        self.weight = 1.0 if regularization.weight is None else regularization.weight
        unit = self.regularizers(model)
        if job.frozen and self._options.get("target") != "gradients":
            cut = len(Network(model, "model").stack) - job.frozen.top_layers
            if all(isinstance(own, int) and own <= cut for own, _ in unit[True].layer_pairs):
                raise InputError(
                    f"train.top_layers freezes the model up to layer {cut}, so the similarity would train "
                    "nothing. Put a higher layer in method.layers."
                )
        if regularization.weight is None:
            seed_step(settings.seed, 0, world.rank())
            draws = islice((draw for draw in schedule if draw.regularized), _BATCHES_FOR_WEIGHT)
            samples = (batches(draw, torch.float32) for draw in draws)
            with self.running(unit[True]):
                self.weight = _automatic_weight(
                    model, unit[False], unit[True], samples, regularization.gradient_ratio
                )
            say(f"{job.name}: method.weight: auto is {self.weight:g}")
        guide.to(job.deepspeed.weights_dtype)

    @contextmanager
    def running(self, step: Regularizer | None = None) -> Iterator[None]:
        """In the run's precision, and without what `step` does not read. None reads only the logits."""
        with self._autocast(), ExitStack() as stack:
            pairs = step.layer_pairs if step else []
            gradients, tokens = self._options.get("target") == "gradients", self._options.get("tokens", "all")
            for side, fast_paths in enumerate(self._fast_paths):
                stack.enter_context(fast_paths.applied([pair[side] for pair in pairs], gradients, tokens))
            yield

    def regularizers(self, model: nn.Module) -> dict[bool, Regularizer]:
        """The step for plain batches under False, and the step for regularized ones under True."""
        steps = {False: Regularizer(model, [], **self._shared)}
        if self._guide:
            steps[True] = Regularizer(model, self._guide, weight=self.weight, **self._shared | self._options)
        # Packed, padding costs little, and a narrow model's time goes to each chunk's overhead.
        packing = self._fast_paths[0].packing if self._fast_paths else None
        for step in steps.values():
            step._for_trainer(min(max(_BASE_WIDTH // packing.width, 1), 4) if packing else 1, self.mismatches)
        return steps

    def use_less_memory(self, steps: dict[bool, Regularizer], model: nn.Module) -> str | None:
        """Changes `steps`, and says how. None when there is nothing left to give up."""
        budget, has_limit = self._shared["token_budget"], self._shared["micro_batch"] is not None
        if True in steps and steps[True].keep_bytes and not (budget or has_limit):
            steps[True].keep_bytes = 0
            return "replaying chunks in place of keeping them, which gives the same weights"
        half = int(budget or Budget.suited_to(world.device()).tokens) // 2
        if half < _LEAST_TOKEN_BUDGET:
            return None
        self._shared["token_budget"] = half
        steps.update(self.regularizers(model))
        return f"with train.token_budget={half}"


def _automatic_weight(
    model: nn.Module, plain: Regularizer, unit: Regularizer, batches: Iterable[dict[str, Any]], ratio: float
) -> float:
    """`unit` has weight 1. Measured once, before training: on biased examples the cross-entropy's gradient
    soon vanishes, and a weight that followed it would vanish too."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def norm(regularizer: Regularizer, batch: dict[str, Any]) -> float:
        gradients = torch.autograd.grad(regularizer.loss(batch), parameters, allow_unused=True)
        return float(nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None]))

    task = term = 0.0
    for batch in batches:
        task += norm(plain, batch)
        term += norm(unit, batch | {"weights": torch.zeros(len(batch["labels"]))})
    if not term > 0:
        raise InputError(
            "method.weight: auto found no gradient of the similarity to balance. Choose other method.layers "
            "or method.tokens, or a larger train.batch_size."
        )
    return float(f"{ratio * task / term:.2g}")
