"""SimReg in a plain PyTorch loop: python -m examples.plain_loop"""

import torch
from torch.utils.data import DataLoader

import simreg  # added
from examples import toy


def train(model: torch.nn.Module, rows: list[dict], batch_size: int = 8, accumulation: int = 1) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    guide = toy.load_guide()  # added
    regularizer = simreg.Regularizer(model, guide, [0, 1], "gradients", copy_head=True)  # added
    for step, batch in enumerate(DataLoader(rows, batch_size), 1):
        loss = regularizer.loss(batch)  # was: loss = model(**batch).loss
        (loss / accumulation).backward()
        if step % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()
            print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    train(toy.load_model(), toy.load_rows())
