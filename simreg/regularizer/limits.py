"""Set-ups in which the step would not be exact. Each refusal names the setting to change."""

from torch import nn

from simreg.errors import InputError
from simreg.regularizer.network import Network

REENTRANT_ADVICE = (
    "Reentrant gradient checkpointing hides the layers from autograd. Set use_reentrant=False, as in "
    "model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={'use_reentrant': False})."
)


def check_supported(network: Network, second_derivative: bool) -> None:
    if hasattr(network.module, "zero_optimization_stage") or isinstance(network.module, nn.DataParallel):
        raise InputError(
            f"The model is wrapped in {type(network.module).__name__}. Pass the module inside it (`.module`)."
        )
    for parameter in network.module.parameters():
        if any(hasattr(parameter, mark) for mark in ("device_mesh", "_fsdp_flattened")):
            raise InputError("The model's weights are sharded by FSDP. Use DDP or DeepSpeed.")
    for module in network.module.modules():
        checkpoint = getattr(module, "_gradient_checkpointing_func", None)
        reentrant = getattr(checkpoint, "keywords", {}).get("use_reentrant")
        if reentrant and module.training and module.gradient_checkpointing:
            raise InputError(REENTRANT_ADVICE)
    if second_derivative and network.backbone is not None:
        attention = network.backbone.config._attn_implementation
        if attention not in (None, "eager", "sdpa"):
            raise InputError(
                f"Attention by '{attention}' has no second derivative, which target='gradients' needs. "
                "Load the model with attn_implementation='sdpa' or 'eager'."
            )


def mixes_examples(network: Network) -> bool:
    """Whether one example's output depends on the others, so that chunks would change the result."""
    return any(
        isinstance(module, nn.modules.batchnorm._BatchNorm)
        and (module.training or not module.track_running_stats)
        for module in network.module.modules()
    )
