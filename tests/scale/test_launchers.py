"""`train.py` under the real launchers, with two ranks on this machine's loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from bench import pretend_gpu
from simreg.errors import InputError
from simreg.support.ranks import launchers, world
from tests.scale.processes import ROOT, TIMEOUT_SECONDS, environment, free_port, results_of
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
    ["deepspeed", "torchrun", pytest.param("host file", marks=on_request)],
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


def open_mpi(rank, size=2, local_size=2):
    names = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank % local_size, "LOCAL_SIZE": local_size}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in names.items()}


def slurm(rank, size=2, machines=1):
    names = {"PROCID": rank, "NTASKS": size, "LOCALID": rank % (size // machines), "JOB_ID": 4711}
    names |= {"STEP_NUM_TASKS": size, "STEP_NUM_NODES": machines, "STEP_NODELIST": "node[1-2]"}
    return {f"SLURM_{name}": str(value) for name, value in names.items()} | {"ENVIRONMENT": "BATCH"}


def joined_with(variables_of):
    rank = int(os.environ.pop("RANK"))
    for name in ("WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"):
        del os.environ[name]
    os.environ.update(variables_of(rank), DEEPSPEED_TIMEOUT="3")
    with pretend_gpu.pretending(twins=True), mock.patch("torch.cuda.device_count", lambda: 2):
        world.join()
        gloo = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
        found = world.rank(), world.device().index, int(world.total(torch.tensor(rank + 1)))
        return *found, torch.distributed.get_backend(), gloo.options._timeout.seconds


@pytest.mark.parametrize("variables_of", [open_mpi, slurm])
def test_two_ranks_meet_by_the_variables_of(variables_of):
    wanted = [(rank, rank, 3, "cpu:gloo,cuda:nccl", 180) for rank in (0, 1)]
    assert results_of(joined_with, variables_of, ranks=2) == wanted


def adopted(variables):
    with mock.patch.dict(os.environ, variables, clear=True):
        launchers.adopt_variables()
        return dict(os.environ), launchers.is_one_machine()


def test_what_each_launcher_means():
    batch_script = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "ENVIRONMENT": "BATCH"}
    assert "WORLD_SIZE" not in adopted(batch_script)[0]
    assert adopted(slurm(1) | {"CUDA_VISIBLE_DEVICES": "3"})[0]["LOCAL_RANK"] == "0"
    torchrun = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "node1.example.org"}
    assert adopted(slurm(0) | torchrun)[0]["RANK"] == "1"
    assert adopted(torchrun)[1] and not adopted(torchrun | {"WORLD_SIZE": "4"})[1]
    with mock.patch("subprocess.check_output", return_value="node1\nnode2\n"):
        found, is_one_machine = adopted(slurm(3, size=4, machines=2))
    assert (found["MASTER_ADDR"], found["LOCAL_RANK"], is_one_machine) == ("node1", "1", False)
    with pytest.raises(InputError, match="Set MASTER_ADDR"):
        adopted(open_mpi(3, size=4))


def on_one_gpu():
    with pretend_gpu.pretending(twins=True), mock.patch("torch.cuda.device_count", lambda: 1):
        os.environ["LOCAL_RANK"] = "1"
        with pytest.raises(InputError, match="more ranks than its 1 GPUs"):
            world.join()


def test_more_ranks_than_gpus():
    results_of(on_one_gpu)
