"""`train.py` under the real launchers, with two ranks on this machine's loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from simreg.errors import InputError
from simreg.ranks import world
from tests.scale.processes import ROOT, TIMEOUT_SECONDS, environment, free_port
from tests.scale.runs import Run

BIN = Path(sys.executable).parent
SETTINGS = ("deepspeed=zero2", "train.dropout=0", "train.max_steps=4", "train.lr=1e-3")
on_request = pytest.mark.skipif(
    "ALL_LAUNCHERS" not in os.environ, reason="each launcher imports everything again; set ALL_LAUNCHERS=1"
)


def commands(launcher, folder):
    deepspeed = [BIN / "deepspeed", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    if launcher == "deepspeed":
        return [[*deepspeed, "--num_gpus=2"]]
    if launcher == "host file":
        (hosts := folder / "hosts").write_text("localhost slots=1\n127.0.0.1 slots=1\n")
        return [[*deepspeed, f"--hostfile={hosts}", "--no_ssh", f"--node_rank={node}"] for node in (0, 1)]
    # Meeting through a file keeps torchrun from listening on other interfaces.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder / 'meeting'}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    return [[*torchrun, "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]]


def launch(launcher, run, folder):
    """The launchers' processes. All that they and their ranks say goes to one pipe each."""
    variables = environment() | {
        "TORCH_EXTENSIONS_DIR": str(folder / "compiled"),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    options = {"env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    script = [ROOT / "train.py", *run.arguments]
    return [subprocess.Popen([*command, *script], **options) for command in commands(launcher, folder)]


@pytest.mark.parametrize(
    "launcher",
    ["deepspeed", pytest.param("torchrun", marks=on_request), pytest.param("host file", marks=on_request)],
)
def test_two_launched_ranks_give_the_results_of_one_process(launcher, tmp_path):
    run, alone = Run(tmp_path / "launched", *SETTINGS), Run(tmp_path / "alone", *SETTINGS)
    launched = launch(launcher, run, tmp_path)
    output = "".join(process.communicate(timeout=TIMEOUT_SECONDS)[0] for process in launched)
    assert not any(process.returncode for process in launched), output
    assert output.count("The model is in") == 1 and "Warning:" not in output, output
    assert not (tmp_path / "compiled").exists()
    assert json.loads((run.output / "main/simreg/stage.json").read_text())["ranks"] == 2

    alone.finish()
    assert run.files("split.json") == alone.files("split.json") != {}
    assert run.files("*.npy").keys() == alone.files("*.npy").keys() != set()
    for name in run.files("*.npy"):
        np.testing.assert_allclose(np.load(run.output / name), np.load(alone.output / name), atol=1e-5)


@on_request
def test_sigterm_to_the_deepspeed_command_alone_saves_and_ends_the_ranks(tmp_path):
    run = Run(tmp_path, "deepspeed=zero2", "train.max_steps=2000", "train.save_steps=5000")
    (process,) = launch("deepspeed", run, tmp_path)
    while process.poll() is None and not any(log.stat().st_size for log in run.output.glob("work/*/*.jsonl")):
        time.sleep(0.1)
    process.terminate()
    output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert output.count("stopped: saved bias at step") == 2 and len(run.checkpoints()) == 1, output


def test_a_port_in_use_names_the_flag(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        with pytest.raises(InputError, match="--master_port"):
            world._loopback_store(0, 2)
