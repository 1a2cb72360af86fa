"""SimReg with Lightning: python -m examples.lightning_module"""

import lightning
import torch
from torch.utils.data import DataLoader

import simreg  # added
from examples import toy


class Classifier(lightning.LightningModule):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.guide = toy.load_guide()  # added
        self.regularizer = simreg.Regularizer(model, self.guide, [0, 1], "gradients", copy_head=True)  # added

    def training_step(self, batch: dict) -> torch.Tensor:
        loss = self.regularizer.loss(batch)  # was: loss = self.model(**batch).loss
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.model.parameters(), lr=0.01)


def train(model: torch.nn.Module, rows: list[dict], batch_size: int = 8, accumulation: int = 1) -> None:
    trainer = lightning.Trainer(
        max_epochs=1, accumulate_grad_batches=accumulation, logger=False, enable_checkpointing=False
    )
    trainer.fit(Classifier(model), DataLoader(rows, batch_size))


if __name__ == "__main__":
    train(toy.load_model(), toy.load_rows())
