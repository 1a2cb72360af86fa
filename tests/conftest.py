import os

import torch

# Triton reads this when a kernel is defined, so it must be set before any is imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
