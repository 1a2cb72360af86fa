"""The two large Triton products beside the vendor's, on the same operands: python -m bench.loss.vendor"""

import argparse

import torch

from bench.loss import machine
from simreg_kernels.backends import Options
from simreg_kernels.measures import Measure
from simreg_kernels.triton_backend.launch import Call


def vendor_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Float16 operands and a float32 result, as in the kernels. PyTorch has that product only on a GPU."""
    return torch.bmm(a, b, out_dtype=torch.float32) if machine.ON_GPU else a.float() @ b.float()


def compare(tokens: int, width: int, layers: int) -> list[tuple[str, float, float]]:
    """Each product's name and its seconds in Triton and in the vendor's library."""
    zs = [torch.empty(tokens, width, dtype=torch.float16, device=machine.DEVICE)] * layers
    call = Call(zs, zs, Options(Measure.PEARSON, "moments", z_grad=True, h_grad=False))
    call.order = None
    call.begin("products")
    sizes, splits = call.sizes, call.splits()
    if sizes.chunk != tokens:
        raise SystemExit(f"tokens must be a multiple of 128 that fits in one chunk, such as {sizes.chunk}")
    rows, factor = (
        torch.randn(layers, *shape, dtype=torch.float16, device=machine.DEVICE)
        for shape in ((tokens, sizes.joint), (sizes.joint, sizes.padded[0]))
    )
    moments = rows.new_empty(layers * splits * sizes.joint**2, dtype=torch.float32)
    raw = rows.new_empty(layers, tokens, sizes.padded[0], dtype=torch.float32)
    z, h = rows.chunk(2, dim=2)
    products = {
        # The vendor cannot form a triangle, but can leave out one of the four blocks.
        "moments": (
            lambda: call.add_moments(rows, moments, splits, 0),
            lambda: (vendor_product(rows.mT, z), vendor_product(h.mT, h)),
        ),
        "gradient": (
            lambda: call.apply_factor(rows, factor, raw, 0, 0),
            lambda: vendor_product(rows, factor),
        ),
    }
    rounds = 50 if machine.ON_GPU else 1
    times = [
        (name, *(machine.best_seconds(each, rounds) for each in pair)) for name, pair in products.items()
    ]
    torch.testing.assert_close(raw, vendor_product(rows, factor), rtol=1e-3, atol=1e-2)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss.vendor", description=__doc__)
    parser.add_argument("widths", type=int, nargs="*", default=[128, 768, 4096])
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--layers", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{machine.describe()}. {arguments.tokens:,} tokens, {arguments.layers} layers.\n")
    print("| Width | Product | Triton ms | Vendor ms |\n|--:|---|--:|--:|")
    for width in arguments.widths:
        for name, ours, vendors in compare(arguments.tokens, width, arguments.layers):
            print(f"| {width:,} | {name} | {ours * 1e3:.3f} | {vendors * 1e3:.3f} |", flush=True)


if __name__ == "__main__":
    main()
