"""What a launcher says of this process, in the variables that torch and DeepSpeed read."""

import os
import subprocess

from simreg.errors import InputError

LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 29500


def adopt_variables() -> None:
    """`deepspeed` and `torchrun` set them. OpenMPI and Slurm have their own."""
    env = os.environ
    if "RANK" not in env and (found := _of_open_mpi() or _of_slurm()):
        env.update(found)
    env.setdefault("LOCAL_RANK", "0")
    if int(env.get("WORLD_SIZE", "1")) > 1:
        # Jobs that share a machine must not meet at one port.
        env.setdefault("MASTER_PORT", str(_DEFAULT_PORT + int(env.get("SLURM_JOB_ID", "0")) % 1000))
        if "MASTER_ADDR" not in env:
            env["MASTER_ADDR"] = LOOPBACK if is_one_machine() else _first_host()


def local_size() -> int:
    """How many ranks this machine has."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)


def is_one_machine() -> bool:
    is_loopback = os.environ.get("MASTER_ADDR") in (LOOPBACK, "localhost")
    return is_loopback or local_size() == int(os.environ.get("WORLD_SIZE", "1"))


def _of_open_mpi() -> dict[str, str]:
    names = {"RANK": "RANK", "WORLD_SIZE": "SIZE", "LOCAL_RANK": "LOCAL_RANK", "LOCAL_SIZE": "LOCAL_SIZE"}
    return {own: value for own, name in names.items() if (value := os.environ.get(f"OMPI_COMM_WORLD_{name}"))}


def _of_slurm() -> dict[str, str]:
    env = os.environ
    # A batch script runs once, however many tasks its job has. Only srun starts them.
    size = env.get("SLURM_STEP_NUM_TASKS") or (env.get("ENVIRONMENT") != "BATCH" and env.get("SLURM_NTASKS"))
    if not size or "SLURM_PROCID" not in env:
        return {}
    machines = int(env.get("SLURM_STEP_NUM_NODES") or env.get("SLURM_NNODES") or 1)
    # With --gpus-per-task, each task sees its own GPU alone.
    has_own_gpu = env.get("CUDA_VISIBLE_DEVICES", "") != "" and "," not in env["CUDA_VISIBLE_DEVICES"]
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": size,
        "LOCAL_RANK": "0" if has_own_gpu else env.get("SLURM_LOCALID", "0"),
        "LOCAL_SIZE": str(max(int(size) // machines, 1)),
    }


def _first_host() -> str:
    hosts = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST")
    if hosts is None:
        raise InputError(
            "The ranks are on several machines, and the launcher does not say where they meet. "
            "Set MASTER_ADDR to the address of the first, as in `mpirun -x MASTER_ADDR=...`."
        )
    return subprocess.check_output(["scontrol", "show", "hostnames", hosts], text=True).split()[0]
