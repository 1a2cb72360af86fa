"""The Transformers `Trainer`, training on a `Regularizer`'s loss."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from simreg.errors import InputError
from simreg.step import Network, Regularizer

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
        if _trained(self.model) != _trained(regularizer.model):
            raise InputError(
                "The regularizer belongs to another model than the trainer's, which would never learn. "
                "Build the Regularizer anew whenever you load the model."
            )
        self.regularizer: Regularizer = regularizer
        # The cross-entropy and the mean similarity of each batch since the last log, on the device.
        self._unlogged: list[Tensor] = []
        # Of a dataset's columns, Trainer would keep only those that the model takes.
        self._set_signature_columns_if_needed()
        self._guide_columns: frozenset[str] = regularizer.guide_input_names
        self._signature_columns: list[str] = [*self._signature_columns, *sorted(self._guide_columns)]
        self._network: Network = Network(self.model, "model")
        # The loss is a mean over one micro-batch. Only with this off does Trainer divide it by their number.
        self.model_accepts_loss_kwargs = False

    def prediction_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """The model gets the inputs that it gets in training."""
        own = {
            name: value
            for name, value in inputs.items()
            if name not in self._guide_columns
            or (self._network.takes_any_keyword and not isinstance(value, Mapping))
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
            loss = self.regularizer.loss(inputs)
        if stats := self.regularizer.last_stats:
            similarity = stats.similarity.sum() / max(len(stats.similarity), 1)
            self._unlogged.append(torch.stack([stats.cross_entropy.float(), similarity.float()]))
        return loss

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list, Any]:
        """With a label for each token, each micro-batch's loss counts by its share of the labels."""
        batches, count = super().get_batch_samples(*args, **kwargs)
        if len(batches) < 2 or self.regularizer.criterion is not None:
            return batches, count
        parsed = [self._network.parse(each, None) for each in batches]
        if not parsed[0].has_token_labels:
            return batches, count
        labels = self.accelerator.reduce(
            torch.stack([each.label_count for each in parsed]).to(self.args.device)
        )
        shares = labels * len(batches) / labels.sum().clamp(min=1)
        weighted = [
            {
                **entries,
                "weights": share * torch.as_tensor(entries.get("weights", [1.0] * len(batch))).to(share),
            }
            for entries, batch, share in zip(batches, parsed, shares, strict=True)
        ]
        return weighted, count

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs and self._unlogged:
            logs["cross_entropy"], logs["similarity"] = torch.stack(self._unlogged).mean(0).tolist()
            self._unlogged.clear()
        super().log(logs, *args, **kwargs)


def _trained(model: nn.Module) -> set[Tensor]:
    return {each for each in model.parameters() if each.requires_grad}
