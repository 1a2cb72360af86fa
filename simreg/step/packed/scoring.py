"""A classifier's logits from the packed encoder, in float16, which has more digits than bf16."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from simreg.step.batch import Batch
from simreg.step.device import on_device
from simreg.step.network import Network
from simreg.step.packed.batch import Unsupported, about, check_batch
from simreg.step.packed.checks import check_output, pass_over, sample_of
from simreg.step.packed.encoder import Encoder
from simreg.step.packed.families import describe
from simreg_kernels.backends import encoder_kernels
from simreg_kernels.encoder import twins


class Scorer:
    """For weights that do not change. It raises `Unsupported` for a model or a batch that it cannot take."""

    def __init__(self, model: nn.Module, sample: Mapping[str, Tensor]) -> None:
        network = self._network = Network(model, "model")
        if (kernels := encoder_kernels("auto", network.device, torch.float16)) is twins:
            raise Unsupported("Triton does not run on this device")
        batch = self._parsed(sample)
        with on_device(network.device), about(network.role):
            self._encoder = Encoder(
                describe(network, needs_head=True), torch.float16, kernels, is_trained=False
            )
            check_output(self._encoder, network, sample_of(batch))

    @torch.no_grad()
    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """A state beyond float16's range gives logits that are not finite."""
        depth = self._encoder.depth
        with on_device(self._network.device):
            run = pass_over(self._encoder, self._parsed(inputs))
            top = run.forward(run.embed(), [depth], keeps_from=depth)[0][depth]
            return run.logits(run.tokens.pooled(top, self._encoder.family.pooling))

    def _parsed(self, inputs: Mapping[str, Tensor]) -> Batch:
        check_batch(batch := self._network.parse_unlabelled(inputs))
        return batch
