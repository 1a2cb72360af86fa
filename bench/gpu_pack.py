"""Packs into .gpu what a GPU machine without a network lacks for `make gpu-check`: python -m bench.gpu_pack

That machine is taken to have torch, Triton, Transformers and the usual scientific packages.
"""

import argparse
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import snapshot_download

PACK = Path(".gpu")
SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"
FEVER = Path("../shared/data/fever")
_WHEELS = [
    "annotated-types",
    "datasets",
    "dill",
    "et-xmlfile",
    "hjson",
    "multiprocess",
    "openpyxl",
    "pydantic",
    "pydantic-core",
    "typing-extensions",
    "typing-inspection",
]
_MOST_MIB = 60


def packed_or(name: str, usual: str | Path) -> str:
    return str((PACK / name).resolve() if (PACK / name).exists() else usual)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_pack", description=__doc__)
    parser.add_argument("--python", default="3.12", help="that machine's version (default: %(default)s)")
    parser.add_argument("--fever", type=Path, default=FEVER, help="holds train.jsonl and dev.jsonl")
    arguments = parser.parse_args()
    shutil.rmtree(PACK, ignore_errors=True)

    def install(names: list[str], *flags: str) -> None:
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", *flags]
        pinned = (f"{name}=={version(name)}" for name in names)
        subprocess.run([*command, "--target", PACK / "packages", *pinned], check=True)

    install(_WHEELS, "--python-version", arguments.python, "--only-binary=:all:")
    # It has no wheel, and is pure Python until an operator is asked for.
    install(["deepspeed"])
    weights = snapshot_download(SMALL_MODEL, allow_patterns=["config.json", "vocab.txt", "model.safetensors"])
    shutil.copytree(weights, PACK / "model")
    (PACK / "fever").mkdir()
    for name in ("train.jsonl", "dev.jsonl"):
        shutil.copyfile(arguments.fever / name, PACK / "fever" / name)
    size = sum(each.stat().st_size for each in PACK.rglob("*") if each.is_file()) / 2**20
    print(f"{PACK} holds {size:.0f} MiB.")
    if size > _MOST_MIB:
        sys.exit("With the checkout, that is over 64 MiB.")


if __name__ == "__main__":
    main()
