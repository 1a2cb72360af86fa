"""LoRA through PEFT: an adapter on a frozen base, saved beside the merged model."""

import copy
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from simreg.errors import InputError, suggest
from simreg.models.adapter import CLASSIFIER_FILE, CONFIG_FILE, WEIGHTS_FILE, quietly
from simreg.support.settings import Lora
from simreg.support.storage.files import read_json, write_json

ADAPTER = "adapter"
# Holds a digest of the base model's weights and of the settings, which an adapter needs to be trained on.
_ORIGIN_FILE = "origin.json"


def add_adapter(model: Any, settings: Lora, base: str, drawn: Collection[str] = ()) -> Any:
    """The head trains in full. So does a pooler that was `drawn`, or the adapter alone would not be whole."""
    import peft

    head = [
        name
        for name, child in model.named_children()
        if child is not model.base_model and [*child.parameters()]
    ]
    inside = (name.split(".") for name in drawn if name.startswith(f"{model.base_model_prefix}."))
    head += sorted({".".join(path[:2]) for path in inside})
    keys: dict[str, Any] = settings.model_dump() | {
        "modules_to_save": [*head, *(settings.modules_to_save or ())]
    }
    if settings.target_modules is None:
        known = model.config.model_type in peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
        keys["target_modules"] = None if known else "all-linear"
    with quietly():
        adapted = peft.get_peft_model(model, peft.LoraConfig(**keys))
    adapted.active_peft_config.base_model_name_or_path = (
        str(Path(base).resolve()) if Path(base).exists() else base
    )
    for name, parameter in adapted.named_parameters():
        # `bias: all` also thaws the head that PEFT has replaced with a copy, which gets no gradient.
        parameter.requires_grad &= ".original_module." not in name
    return adapted.eval()


def check_settings(model: Any, settings: Lora, source: str) -> None:
    """PEFT passes over a name that matches nothing, as long as another matches."""
    modules = dict(model.named_modules())
    kinds = sorted(
        {
            name.rpartition(".")[2]
            for name, each in modules.items()
            if getattr(each, "weight", None) is not None and each.weight.ndim == 2
        }
    )
    for key in ("target_modules", "exclude_modules", "modules_to_save"):
        names = getattr(settings, key)
        for wanted in names if isinstance(names, list) else ():
            if not any(f".{name}".endswith(f".{wanted}") for name in modules):
                raise InputError(f"lora.{key}: {source} has no module '{wanted}'. {suggest(wanted, kinds)}")
    try:
        with torch.device("meta"), torch.random.fork_rng(devices=[]):
            add_adapter(model, settings, source)
    except (ValueError, TypeError, re.error) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"lora does not fit {source}, whose layers are {', '.join(kinds)}: {cause}"
        ) from None


def has_adapter(model: nn.Module) -> bool:
    return hasattr(model, "active_peft_config")


def save_adapter(model: Any, weights: dict[str, Tensor], config: Any, folder: Path) -> None:
    with quietly():
        model.save_pretrained(str(folder), state_dict=weights, save_embedding_layers=False)
    # An empty model card.
    (folder / "README.md").unlink(missing_ok=True)
    config = copy.deepcopy(config)
    config.architectures = [type(model.get_base_model()).__name__]
    config.to_json_file(folder / CLASSIFIER_FILE)
    write_json(folder / _ORIGIN_FILE, {"origin": model.simreg_origin})


def origin_of(folder: Path) -> str | None:
    file = folder / _ORIGIN_FILE
    return read_json(file)["origin"] if file.is_file() else None


def load_adapter(model: Any, folder: Path) -> None:
    import peft

    peft.set_peft_model_state_dict(model, load_file(folder / WEIGHTS_FILE))


def share_frozen_weights(model: nn.Module, guide: nn.Module) -> None:
    """Wherever the guide has a copy of one of the model's frozen weights, it gets the model's own."""
    frozen = {
        name: each for name, each in model.named_parameters(remove_duplicate=False) if not each.requires_grad
    }
    for name, parameter in list(guide.named_parameters(remove_duplicate=False)):
        if name in frozen and frozen[name].equal(parameter.to(frozen[name].device)):
            owner, _, attribute = name.rpartition(".")
            setattr(guide.get_submodule(owner), attribute, frozen[name])


def blend_adapters(start: Any, end: Path, share: float, folder: Path) -> None:
    """Saves (1 − s)·B₀A₀ + s·B₁A₁ as one adapter of twice the rank: B = [(1 − s)·B₀, s·B₁], A = [A₀; A₁].

    `start` is a model with an adapter, and `end` a saved adapter. Nothing is saved if their bases differ, or
    for DoRA, which is not linear in its weights.
    """
    import peft

    if origin_of(end) != start.simreg_origin or (config := read_json(end / CONFIG_FILE))["use_dora"]:
        return
    first = peft.get_peft_model_state_dict(start, save_embedding_layers=False)
    second, weights = load_file(end / WEIGHTS_FILE), {}
    for name in second:
        if name.endswith(("lora_A.weight", "lora_embedding_A")):
            weights[name] = torch.cat([first[name], second[name]])
        elif name.endswith(("lora_B.weight", "lora_embedding_B")):
            weights[name] = torch.cat([(1 - share) * first[name], share * second[name]], dim=1)
        else:
            weights[name] = (
                first[name].lerp(second[name], share) if second[name].is_floating_point() else first[name]
            )
    # The product's scale is alpha / r, or alpha / √r, and must stay.
    factor = 2**0.5 if config["use_rslora"] else 2
    config["r"] *= 2
    config["lora_alpha"] *= factor
    config["rank_pattern"] = {key: 2 * rank for key, rank in config["rank_pattern"].items()}
    config["alpha_pattern"] = {key: factor * alpha for key, alpha in config["alpha_pattern"].items()}
    shutil.copytree(end, folder, ignore=shutil.ignore_patterns(_ORIGIN_FILE))
    write_json(folder / CONFIG_FILE, config)
    save_file(weights, folder / WEIGHTS_FILE, {"format": "pt"})
