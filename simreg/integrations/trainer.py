"""The Transformers `Trainer`, training on a `Regularizer`'s loss."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from transformers import Trainer

from simreg.errors import InputError
from simreg.regularizer import Regularizer
from simreg.regularizer.network import Network

__all__ = ["SimRegTrainer"]


class SimRegTrainer(Trainer):
    """Takes `Trainer`'s arguments and a `regularizer` of the same model. Evaluation is unchanged."""

    def __init__(self, *args: Any, regularizer: Regularizer, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.model_init is not None:
            raise InputError("model_init builds a model that the regularizer does not know. Pass model.")
        if self.args.label_smoothing_factor or self.compute_loss_func is not None:
            raise InputError(
                "The regularizer computes the loss, so label_smoothing_factor and compute_loss_func would be "
                "ignored. Use Regularizer(criterion=...) in their place."
            )
        if self.args.n_gpu > 1:
            raise InputError(
                "One process sees several GPUs, and the regularizer would use only the first. "
                "Start one process for each GPU with torchrun, or set CUDA_VISIBLE_DEVICES to one."
            )
        self.regularizer: Regularizer = regularizer
        # Of a dataset's columns, Trainer would keep only those that the model takes.
        self._set_signature_columns_if_needed()
        self._guide_columns: frozenset[str] = regularizer.guide_input_names
        self._signature_columns: list[str] = [*self._signature_columns, *sorted(self._guide_columns)]
        self._takes_any_keyword: bool = Network(self.model, "model").takes_any_keyword
        # The loss is a mean over one micro-batch. Only with this off does Trainer divide it by their number.
        self.model_accepts_loss_kwargs = False

    def prediction_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """The model gets the inputs that it gets in training."""
        own = {
            name: value
            for name, value in inputs.items()
            if name not in self._guide_columns or (self._takes_any_keyword and not isinstance(value, Mapping))
        }
        return super().prediction_step(model, own, *args, **kwargs)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        if return_outputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        # Trainer's mixed precision wraps only the model's forward; this brings the guide under it too.
        with self.accelerator.autocast():
            return self.regularizer.loss(inputs)
