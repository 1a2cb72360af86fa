"""The packed step: a batch as one matrix of live tokens, on fused kernels, replayed as a CUDA graph."""
