"""The moment route on rows that are spread over ranks: the same kernels, with three exchanges between them.

Ranks share their means, add up their moments, and share four numbers a row for the final reduction.
The backward is then local, and that of any other call.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.job import Job
from simreg_kernels.peers import Peers, add_up, gather
from simreg_kernels.triton_backend.launch import Call, Sums
from simreg_kernels.triton_backend.layout import BATCH_COUNT, SHARED_SCALE, StatsViews, stats_size
from simreg_kernels.triton_backend.plan import whole_tiles


class CallAcrossRanks(Call):
    """Takes live rows only, so no mask."""

    def __init__(self, zs: Sequence[Tensor], hs: Sequence[Tensor], job: Job, peers: Peers) -> None:
        super().__init__(zs, hs, job)
        self.peers = peers

    def _views(self) -> StatsViews:
        return StatsViews.of(self.stats, self.plan.slots, self.plan.joint)

    def _find_means(self, source: tuple[object, ...]) -> None:
        super()._find_means(source)
        own, widths = self._views(), self.plan.padded
        scale = own.scalars[..., SHARED_SCALE.value]
        message = torch.cat([own.mean * (self.plan.rows / self.peers.count), scale], dim=1)
        shares, scales = gather(message, self.peers.group).split([self.plan.joint, 2], dim=2)
        if not self.unit_rows:
            # Each rank scaled its rows by its own largest entry.
            scale.copy_(scales.amin(0))
            for side, share in enumerate(shares.split(widths, dim=2)):
                share *= (scale / scales)[..., side, None]
        own.mean.copy_(shares.sum(0))
        own.scalars[..., BATCH_COUNT.value].fill_(self.peers.count)

    def _add_up(self, source: tuple[object, ...], staged: Tensor, sides: Sequence[int]) -> Sums:
        # Both sides, since another rank may want a gradient that this one does not.
        own, layers = super()._add_up(source, staged, (0, 1)), self.plan.layers
        moments = own.moments.view(layers, own.splits, -1).sum(1)
        pulled = None if own.pulled is None else own.pulled.view(layers, own.pull_splits, -1).sum(1)
        add_up([moments] if pulled is None else [moments, pulled], self.peers.group, self.device)
        return Sums(moments, 1, pulled, 1)

    def _correlate(self, shares: Tensor, stats: Tensor, rows: int, slots: int) -> Tensor:
        """On a copy of `stats` with every rank's row terms. The scalars that it finds are copied back."""
        own, counts, joint = self._views(), self.peers.counts, self.plan.joint
        message = own.row_terms.new_zeros(self.plan.layers, 4, max(counts))
        message[..., :rows] = own.row_terms[..., :rows]
        by_rank = zip(gather(message, self.peers.group), counts, strict=True)

        rows, slots = self.peers.count, whole_tiles(self.peers.count)
        stats = stats.new_zeros(self.plan.layers * stats_size(slots, joint))
        whole = StatsViews.of(stats, slots, joint)
        whole.scalars.copy_(own.scalars)
        whole.mean.copy_(own.mean)
        whole.row_terms[..., :rows] = torch.cat([terms[..., :count] for terms, count in by_rank], dim=2)
        values = super()._correlate(shares, stats, rows, slots)
        own.scalars.copy_(whole.scalars)
        return values
