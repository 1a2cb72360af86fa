"""Failures of the machine, which are no fault of the input, as one line that says what to do."""

import errno

from simreg.errors import is_out_of_memory

_RESUME = "Finished stages and checkpoints are kept, and the same command goes on from them."
# torch, safetensors and gloo report these through RuntimeError or their own classes, so only the text tells.
_NO_SPACE = (
    "No space left on device",
    "Disk quota exceeded",
    "File too large",
    "file write failed",
    "unexpected pos",
)
_TRAIN_EXTRA = {
    "datasets",
    "deepspeed",
    "hjson",
    "jinja2",
    "matplotlib",
    "numpy",
    "openpyxl",
    "pandas",
    "pyarrow",
    "pydantic",
    "regex",
    "rich",
    "scipy",
    "sklearn",
    "transformers",
    "yaml",
}
_LOST_RANK = (
    "Connection closed by peer",
    "Connection reset by peer",
    "NCCL error",
    "Timed out waiting",
    "Broken pipe",
)


def explain_failure(error: Exception) -> str | None:
    text = str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _mentions(text, _NO_SPACE):
        return f"The disk is full. Free some space under `output` and in TMPDIR. {_RESUME}"
    if is_out_of_memory(error):
        return (
            "Out of memory. Add train.token_budget=512, or half of what it is now: the batch and its "
            "gradient stay as they are, and the run goes on from its last checkpoint. Failing that, lower "
            "data.max_length or use deepspeed=zero2-offload."
        )
    if isinstance(error, RuntimeError) and _mentions(text, _LOST_RANK):
        return f"Another rank has died or cannot be reached; see its own output. {_RESUME}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ModuleNotFoundError) and error.name in _TRAIN_EXTRA:
        return f"This command needs {error.name}. In SimReg's folder, run: pip install '.[train]'"
    return None


def _mentions(text: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in text for phrase in phrases)
