"""How a command ends: its exit status, and one line for what is no fault of ours."""

import errno
import os
import sys
import traceback
from collections.abc import Sequence

from simreg.errors import InputError, is_out_of_memory, require_posix

_BAD_INPUT, _FAULT = 2, 3
# As a shell reports a command that SIGINT or SIGPIPE ended.
_STOPPED, _CLOSED_PIPE = 130, 141
_RESUME = "Finished stages and checkpoints are kept, and the same command goes on from them."
# torch, safetensors and gloo report these through RuntimeError or their own classes, so only the text tells.
_NO_SPACE = (
    "No space left on device",
    "Disk quota exceeded",
    "File too large",
    "file write failed",
    "unexpected pos",
)
_LOST_RANK = (
    "Connection closed by peer",
    "Connection reset by peer",
    "Timed out waiting",
    "Broken pipe",
)
_TRAIN_EXTRA = {
    *("datasets", "deepspeed", "hjson", "jinja2", "matplotlib", "numpy", "openpyxl", "pandas"),
    *("pyarrow", "pydantic", "regex", "rich", "scipy", "sklearn", "transformers", "typer", "yaml"),
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` has. Python flushes both streams again when it exits.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return _CLOSED_PIPE


def _run(argv: Sequence[str]) -> int:
    try:
        require_posix()
        # Here, so that an install without the extra `train` is told what it lacks.
        from simreg.cli.commands import parse

        call = parse(argv)
        return call if isinstance(call, int) else call() or 0
    except BrokenPipeError:
        raise
    except SystemExit as end:
        # Typer and Rich meet a closed pipe with the status 1, which would mean that a check has failed.
        if isinstance(end.__context__, BrokenPipeError):
            raise end.__context__ from None
        raise
    except KeyboardInterrupt as stop:
        _tell(f"stopped: {str(stop) or 'finished stages are kept.'}")
        return _STOPPED
    except InputError as error:
        _tell(f"error: {error}")
        return _BAD_INPUT
    except Exception as error:
        explanation = explain_failure(error)
        _tell(
            f"error: {explanation}"
            if explanation
            else f"{traceback.format_exc()}This is a fault of SimReg's. {_RESUME}"
        )
        return _FAULT


def explain_failure(error: Exception) -> str | None:
    """For failures of the machine."""
    text = str(error)
    if "NCCL error" in text:
        return _explain_nccl(text)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(
        each in text for each in _NO_SPACE
    ):
        return f"The disk is full. Free some space under `output` and in TMPDIR. {_RESUME}"
    if is_out_of_memory(error):
        return (
            "Out of memory. Add train.token_budget=512, or half of what it is now: the batch and its "
            "gradient stay as they are, and the run goes on from its last checkpoint. Failing that, lower "
            "data.max_length or use deepspeed=zero2-offload."
        )
    if isinstance(error, RuntimeError) and any(each in text for each in _LOST_RANK):
        return f"Another rank has died or cannot be reached; see its own output. {_RESUME}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ModuleNotFoundError) and error.name in _TRAIN_EXTRA:
        return f"This command needs {error.name}. In SimReg's folder, run: pip install '.[train]'"
    return None


def _explain_nccl(text: str) -> str:
    """Torch puts NCCL's own words after "Last error:"."""
    cause = " ".join(text.rpartition("Last error:")[2].split()).rstrip(".")
    if "/dev/shm" in text or "shared memory" in text:
        advice = "Give the machine more shared memory, in Docker with --shm-size=1g."
    elif "Duplicate GPU" in text:
        advice = "Two ranks are on one GPU. Start at most one for each, and check CUDA_VISIBLE_DEVICES."
    else:
        advice = "Another rank may have died; see its own output. NCCL_DEBUG=INFO tells more."
    return f"NCCL says: {cause}. {advice} {_RESUME}"


def _tell(message: str) -> None:
    # Every rank says it: a launcher kills the others as soon as one has failed.
    rank = f"[rank {os.environ['RANK']}] " if int(os.environ.get("WORLD_SIZE", "1")) > 1 else ""
    print(f"{rank}{message}", file=sys.stderr)
