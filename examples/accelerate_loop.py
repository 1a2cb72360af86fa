"""SimReg with Accelerate: python -m examples.accelerate_loop"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import simreg  # added
from examples import toy


def train(model: torch.nn.Module, rows: list[dict], batch_size: int = 8, accumulation: int = 1) -> None:
    accelerator = Accelerator(gradient_accumulation_steps=accumulation)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(rows, batch_size))
    guide = toy.load_guide().to(accelerator.device)  # added
    regularizer = simreg.Regularizer(model, guide, [0, 1], "gradients", copy_head=True)  # added
    for batch in loader:
        with accelerator.accumulate(model):
            with accelerator.autocast():
                loss = regularizer.loss(batch)  # was: loss = model(**batch).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    train(toy.load_model(), toy.load_rows())
