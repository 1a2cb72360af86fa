"""What a step needs to know about a module: its layers, its outputs and what it cannot do exactly."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simreg.errors import InputError, suggest
from simreg.step.batch import UNLABELLED, Batch, Criterion, labels_in
from simreg.step.layers import Layer, resolve_number

REENTRANT_ADVICE = (
    "Reentrant gradient checkpointing hides the layers from autograd. Set use_reentrant=False, as in "
    "model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={'use_reentrant': False})."
)


class Network:
    def __init__(self, module: nn.Module, role: str) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"The {role} must be a torch.nn.Module, not {type(module).__name__}.")
        self.module = _unwrap(module)
        self.compiled = _compiled_form(module, self.module)
        self.role = role
        # Found by attribute, so that Transformers is never imported here.
        pretrained: Any = next(
            (m for m in self.module.modules() if hasattr(type(m), "base_model_prefix")), None
        )
        self.pretrained = pretrained
        self.is_encoder_decoder = pretrained is not None and pretrained.config.is_encoder_decoder
        self.predicts_next_token = pretrained is not None and pretrained.can_generate()
        self.backbone: Any = None
        if pretrained is not None:
            base = pretrained.base_model
            self.backbone = base.get_encoder() if self.is_encoder_decoder else base
        self.is_causal = any(getattr(m, "is_causal", False) for m in (self.backbone or self.module).modules())
        # Inputs that another network's forward names, and that this one's would reject.
        self.foreign_keywords: frozenset[str] = frozenset()

    @cached_property
    def keywords(self) -> frozenset[str]:
        """The inputs that its forward names, or that of the Transformers model inside a wrapper."""
        inner = self.pretrained if self.takes_any_keyword else None
        found = (each for module in (self.module, inner) if module is not None for each in _arguments(module))
        return frozenset(
            each.name for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        )

    @cached_property
    def takes_any_keyword(self) -> bool:
        return any(each.kind == each.VAR_KEYWORD for each in _arguments(self.module))

    def parse(self, entries: Mapping[str, Any], criterion: Criterion | None) -> Batch:
        """A dict inside the batch is for a guide or the criterion, unless the forward names it."""
        inputs = {
            name: value
            for name, value in entries.items()
            if name not in ("labels", "shift_labels", "weights", "loss_inputs", *self.foreign_keywords)
            and (name in self.keywords or not isinstance(value, Mapping))
        }
        labels = labels_in(entries, "shift_labels" if "shift_labels" in entries else "labels", criterion)
        if labels.ndim == 2 and criterion is None and self.predicts_next_token:
            if self.is_encoder_decoder:
                raise InputError("Token-level labels need a decoder-only or encoder-only model.")
            labels = labels if "shift_labels" in entries else F.pad(labels[:, 1:], (0, 1), value=UNLABELLED)
        return Batch.parse(entries, labels, inputs, criterion, self._patch_size)

    def parse_unlabelled(self, inputs: Mapping[str, Tensor]) -> Batch:
        return self.parse(
            {**inputs, "labels": torch.zeros(len(next(iter(inputs.values()))), dtype=torch.long)}, None
        )

    @cached_property
    def _patch_size(self) -> int:
        config = getattr(self.pretrained, "config", None)
        size = getattr(getattr(config, "vision_config", config), "patch_size", None)
        return size if isinstance(size, int) else 16

    @property
    def cls_is_last(self) -> bool:
        """As far as the network says so itself. XLNet reads both ways, and has its CLS token at the end."""
        config = getattr(self.pretrained, "config", None)
        return self.is_causal or getattr(config, "summary_type", None) == "last"

    @property
    def has_standard_attention(self) -> bool:
        return self.backbone is None or self.backbone.config._attn_implementation in (None, "eager", "sdpa")

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    @property
    def returns_layers(self) -> bool:
        """Whether the module's own output can hold the numbered layers, as `hidden_states`."""
        return self.pretrained is self.module and not self.is_encoder_decoder

    @property
    def is_sharded(self) -> bool:
        """Under ZeRO-3 each layer fetches its weights from all ranks, so they must make the same passes."""
        return any(hasattr(parameter, "ds_id") for parameter in self.module.parameters())

    @property
    def depth(self) -> int:
        depth = self.known_depth
        if depth is None:
            reason = "is not a Transformers model" if self.backbone is None else "does not state its depth"
            raise InputError(
                f"The {self.role} {reason}, so its layers have no numbers. "
                f"Give module names in `layers`, such as: {', '.join(self._module_names()[:8])}."
            )
        return depth

    @property
    def known_depth(self) -> int | None:
        if self.backbone is None:
            return None
        config = self.backbone.config.get_text_config()
        # A network of stages, such as a ResNet, has one hidden state for each.
        stages = getattr(config, "depths", None)
        return len(stages) if stages else getattr(config, "num_hidden_layers", None)

    @property
    def vocabulary_size(self) -> int | None:
        return None if self.backbone is None else getattr(self.backbone.config, "vocab_size", None)

    def check_supported(self, second_derivative: bool) -> None:
        """Refuse the set-ups in which a step would not be exact."""
        if hasattr(self.module, "zero_optimization_stage") or isinstance(self.module, nn.DataParallel):
            raise InputError(f"The model is wrapped in {type(self.module).__name__}. Pass its `.module`.")
        for parameter in self.module.parameters():
            if any(hasattr(parameter, mark) for mark in ("device_mesh", "_fsdp_flattened")):
                raise InputError("The model's weights are sharded by FSDP. Use DDP or DeepSpeed.")
        for module in self.module.modules():
            checkpoint = getattr(module, "_gradient_checkpointing_func", None)
            reentrant = getattr(checkpoint, "keywords", {}).get("use_reentrant")
            if reentrant and module.training and module.gradient_checkpointing:
                raise InputError(REENTRANT_ADVICE)
        if second_derivative and not self.has_standard_attention:
            raise InputError(
                f"Attention by '{self.backbone.config._attn_implementation}' has no second derivative, which "
                "target='gradients' needs. Load the model with attn_implementation='sdpa' or 'eager'."
            )

    @property
    def mixes_examples(self) -> bool:
        """Whether one example's output depends on the others, so that chunks would change the result."""
        return any(
            isinstance(module, nn.modules.batchnorm._BatchNorm)
            and (module.training or not module.track_running_stats)
            for module in self.module.modules()
        )

    @property
    def stack(self) -> list[nn.Module]:
        """The numbered layers from the bottom up. Empty unless they are one list of separate modules."""
        modules = () if self.backbone is None else self.backbone.modules()
        lists = [
            each for each in modules if isinstance(each, nn.ModuleList) and len(each) == self.known_depth
        ]
        # A layer may hold lists of its own, which come after it.
        return list(lists[0]) if lists and set(lists) <= set(lists[0].modules()) else []

    def resolve(self, layer: Layer) -> Layer:
        if not isinstance(layer, str):
            return resolve_number(layer, self.depth, self.role)
        if layer not in self._module_names():
            raise InputError(
                f"The {self.role} has no module '{layer}'. {suggest(layer, self._module_names())}"
            )
        return layer

    def without_added_tokens(self, state: Tensor, width: int) -> Tensor:
        """The positions of the batch's own `width` tokens."""
        if state.ndim != 3 or state.shape[1] <= width:
            return state
        if state.shape[1] == self._virtual_tokens + width:
            return state[:, -width:]
        # Sparse attention pads to whole blocks.
        if any(name.startswith("_pad_to_") for name in vars(type(self.backbone))):
            return state[:, :width]
        return state

    @cached_property
    def _virtual_tokens(self) -> int:
        """Those that prompt tuning puts before the text."""
        prompted: Any = next(
            (each for each in self.module.modules() if "prompt_encoder" in each._modules), None
        )
        return 0 if prompted is None else prompted.active_peft_config.num_virtual_tokens

    def logits_of(self, output: Any) -> Tensor:
        logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
        if isinstance(logits, tuple):
            # A loss comes before them.
            logits = logits[int(len(logits) > 1 and getattr(logits[0], "ndim", None) == 0)]
        if not isinstance(logits, Tensor):
            raise InputError(f"The {self.role} returns no logits. Load it with its classification head.")
        return logits

    def loss_of(self, output: Any) -> Tensor:
        """From a forward pass that was given the labels."""
        return (
            output[0]
            if isinstance(output, tuple)
            else output["loss"]
            if isinstance(output, Mapping)
            else output.loss
        )

    def cross_entropies(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each label, as (examples, labels per example); zero where there is none."""
        if (
            labels.ndim == 2
            and logits.ndim == 3
            and logits.shape[1] - labels.shape[1] == self._virtual_tokens > 0
        ):
            raise InputError(
                "Prompt tuning adds tokens that have no labels. Use one label per example, or LoRA."
            )
        if logits.shape[:-1] != labels.shape or logits.shape[-1] < 2:
            raise InputError(
                f"The {self.role}'s logits {tuple(logits.shape)} do not fit labels {tuple(labels.shape)}: "
                "each label needs a row of two or more class scores. Other targets need a `criterion`."
            )
        precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
        losses = F.cross_entropy(precise.flatten(0, -2), labels.flatten(), reduction="none")
        return losses.view(len(labels), -1)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        training = [module for module in self.module.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def _module_names(self) -> list[str]:
        return [name for name, _ in self.module.named_modules() if name]


def _arguments(module: nn.Module) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(module.forward).parameters.values())
    except ValueError:
        # A traced module has no signature.
        return [inspect.Parameter("inputs", inspect.Parameter.VAR_KEYWORD)]


def _compiled_form(given: nn.Module, bare: nn.Module) -> nn.Module | None:
    """What runs `bare`, and no wrapper of it, under torch.compile."""
    for each in given.modules():
        if each is bare:
            break
        if getattr(each, "_orig_mod", None) is bare:
            return each
    return bare if bare._compiled_call_impl is not None else None


def _unwrap(module: nn.Module) -> nn.Module:
    """A step averages over ranks itself, and finds the layers in the module as it was before compiling."""
    if isinstance(module, nn.parallel.DistributedDataParallel):
        return _unwrap(module.module)
    return _unwrap(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module
