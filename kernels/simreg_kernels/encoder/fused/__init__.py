"""The Triton kernels. Their grids depend on the row count alone, and none waits for the host or has atomics.

Launch them with the tensors' GPU as the current one. `twins` says what each function takes and returns.
"""

from simreg_kernels.encoder.fused.activation import activate, activate_back
from simreg_kernels.encoder.fused.attention import attend, attend_back, rotate
from simreg_kernels.encoder.fused.normalization import normalize, normalize_back
from simreg_kernels.encoder.fused.sites import dropout_mask

__all__ = [
    "activate",
    "activate_back",
    "attend",
    "attend_back",
    "dropout_mask",
    "normalize",
    "normalize_back",
    "rotate",
]
