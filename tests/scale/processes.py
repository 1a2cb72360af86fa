"""Ranks as real processes on this machine's loopback, forked from one that has imported everything."""

import multiprocessing.forkserver
import os
import pickle
import socket
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 900


class Outcome(NamedTuple):
    # Negative when a signal ended the process.
    code: int
    output: str
    result: Any


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@cache
def _no_hub():
    """A port that is ours and never listens, and an empty cache."""
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    return closed, TemporaryDirectory()


def environment():
    closed, home = _no_hub()
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return inherited | {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
        "HF_HOME": home.name,
        "HF_HUB_OFFLINE": "0",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "TOKENIZERS_PARALLELISM": "false",
    }


@cache
def _forking():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.scale.preload"])
    with mock.patch.dict(os.environ, environment(), clear=True):
        multiprocessing.forkserver.ensure_running()
    return context


class Launch:
    """Starts `function(*arguments)` on each rank, with the variables that a launcher sets."""

    def __init__(self, function, *arguments, ranks=1):
        self._scratch = TemporaryDirectory()
        self._files = [Path(self._scratch.name) / str(rank) for rank in range(ranks)]
        shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        self.processes = []
        for rank, file in enumerate(self._files):
            variables = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            process = _forking().Process(target=_run_rank, args=(variables, file, function, arguments))
            process.start()
            self.processes.append(process)

    def kill(self):
        for process in self.processes:
            process.kill()

    def wait(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            for process in self.processes:
                process.join(max(deadline - time.monotonic(), 0))
            hung = any(process.is_alive() for process in self.processes)
        finally:
            self.kill()
        outcomes = [
            Outcome(process.exitcode, _read(file).decode(), pickle.loads(_read(file, ".result") or b"N."))
            for process, file in zip(self.processes, self._files, strict=True)
        ]
        self._scratch.cleanup()
        assert not hung, "A rank hangs:\n" + "\n".join(outcome.output[-4000:] for outcome in outcomes)
        return outcomes


def results_of(function, *arguments, ranks=1):
    outcomes = Launch(function, *arguments, ranks=ranks).wait()
    assert all(outcome.code == 0 for outcome in outcomes), "\n".join(each.output for each in outcomes)
    return [outcome.result for outcome in outcomes]


def _run_rank(variables, file, function, arguments):
    os.environ.update(variables)
    with file.open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    file.with_suffix(".result").write_bytes(pickle.dumps(function(*arguments)))


def _read(file, suffix=""):
    path = file.with_suffix(suffix)
    return path.read_bytes() if path.exists() else b""
