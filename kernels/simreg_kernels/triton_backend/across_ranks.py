"""The moment route on rows that are spread over ranks: the same kernels, with three exchanges between them.

Ranks share their means, add up their moments, and share four numbers a row for the final reduction.
The backward is then local, and that of any other call.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.backends import Options
from simreg_kernels.peers import Peers, add_up, gather
from simreg_kernels.triton_backend import layout
from simreg_kernels.triton_backend.launch import Arguments, Call, Sums


class CallAcrossRanks(Call):
    """Takes live rows only, so no mask."""

    def __init__(self, zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options, peers: Peers) -> None:
        super().__init__(zs, hs, options)
        self.peers = peers

    def _views(self) -> layout.StatsViews:
        return layout.StatsViews.of(self.stats, self.sizes.slots, self.sizes.joint)

    def _find_means(self, source: Arguments) -> None:
        super()._find_means(source)
        own, widths = self._views(), self.sizes.padded
        scale = own.scalars[..., layout.SHARED_SCALE.value]
        message = torch.cat([own.mean * (self.sizes.rows / self.peers.count), scale], dim=1)
        shares, scales = gather(message, self.peers.group).split([self.sizes.joint, 2], dim=2)
        if not self.unit_rows:
            # Each rank scaled its rows by its own largest entry.
            scale.copy_(scales.amin(0))
            for side, share in enumerate(shares.split(widths, dim=2)):
                share *= (scale / scales)[..., side, None]
        own.mean.copy_(shares.sum(0))
        own.scalars[..., layout.BATCH_COUNT.value].fill_(self.peers.count)

    def _add_up(self, source: Arguments, packed: Tensor, sides: Sequence[int]) -> Sums:
        # Both sides, since another rank may want a gradient that this one does not.
        own, layers = super()._add_up(source, packed, (0, 1)), self.sizes.layers
        moments = own.moments.view(layers, own.splits, -1).sum(1)
        bias_sums = None if own.bias_sums is None else own.bias_sums.view(layers, own.bias_splits, -1).sum(1)
        add_up([moments] if bias_sums is None else [moments, bias_sums], self.peers.group, self.device)
        return Sums(moments, 1, bias_sums, 1)

    def _correlate(self, partials: Tensor, stats: Tensor, rows: int, slots: int) -> Tensor:
        """On a copy of `stats` with every rank's row terms. The scalars that it finds are copied back."""
        own, counts, joint = self._views(), self.peers.counts, self.sizes.joint
        message = own.row_terms.new_zeros(self.sizes.layers, 4, max(counts))
        message[..., :rows] = own.row_terms[..., :rows]
        by_rank = zip(gather(message, self.peers.group), counts, strict=True)

        rows, slots = self.peers.count, layout.whole_tiles(self.peers.count)
        stats = stats.new_zeros(self.sizes.layers * layout.stats_size(slots, joint))
        whole = layout.StatsViews.of(stats, slots, joint)
        whole.scalars.copy_(own.scalars)
        whole.mean.copy_(own.mean)
        whole.row_terms[..., :rows] = torch.cat([terms[..., :count] for terms, count in by_rank], dim=2)
        values = super()._correlate(partials, stats, rows, slots)
        own.scalars.copy_(whole.scalars)
        return values
