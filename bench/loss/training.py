"""A short training on the Triton kernels, checked against the reference: python -m bench.loss.training"""

import argparse

import torch

import simreg
from bench.loss.machine import DEVICE, ON_GPU
from bench.step.workload import SHAPES, Shape, build_batch, build_model

# Ragged batches of about 1,300 tokens at width 256 take the moment route, and their first tokens the tiles.
SHAPE = Shape(layers=4, width=256, heads=4, examples=32, vocabulary=1000) if ON_GPU else SHAPES["tiny"]
TOLERANCE = 1e-3


def losses(backend: str, target: str, tokens: str, steps: int) -> torch.Tensor:
    guide, model = build_model(SHAPE, 1, DEVICE).eval(), build_model(SHAPE, 0, DEVICE).train()
    regularizer = simreg.Regularizer(
        model,
        guide,
        layers=[1, 2],
        target=target,
        tokens=tokens,
        backend=backend,
        step="packed",
        copy_head=False,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    history = []
    for step in range(steps):
        optimizer.zero_grad()
        history.append(regularizer.backward(build_batch(SHAPE, step % 4)).loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return torch.stack(history)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss.training", description=__doc__)
    parser.add_argument("--steps", type=int, default=20 if ON_GPU else 2)
    steps = parser.parse_args().steps
    print("| Target | Tokens | First loss | Last loss | Gap to the reference |\n|---|---|--:|--:|--:|")
    for target, tokens in (("representations", "all"), ("representations", "cls"), ("gradients", "all")):
        fused, reference = (losses(backend, target, tokens, steps) for backend in ("triton", "reference"))
        gap = (fused - reference).norm() / reference.norm()
        print(f"| {target} | {tokens} | {fused[0]:.4f} | {fused[-1]:.4f} | {gap:.1e} |", flush=True)
        if not gap < TOLERANCE:
            raise SystemExit(f"The fused run left the reference by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
