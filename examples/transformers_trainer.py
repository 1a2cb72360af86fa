"""SimReg with the Transformers Trainer: python -m examples.transformers_trainer"""

import torch
import transformers

from examples import toy
from simreg import Regularizer  # added
from simreg.integrations.trainer import SimRegTrainer  # added


def train(model: torch.nn.Module, rows: list[dict], batch_size: int = 8, accumulation: int = 1) -> None:
    args = transformers.TrainingArguments(
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=accumulation,
        num_train_epochs=1,
        # The rest gives the recipe of the other examples: rows in order, constant SGD, nothing saved.
        train_sampling_strategy="sequential",
        optim="sgd",
        learning_rate=0.01,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_strategy="no",
        output_dir="runs/trainer-example",
    )
    guide = toy.load_guide().to(args.device)  # added
    trainer = SimRegTrainer(  # was: trainer = transformers.Trainer(
        regularizer=Regularizer(model, guide, [0, 1], "gradients", copy_head=True),  # added
        model=model,
        args=args,
        train_dataset=rows,
    )
    trainer.train()


if __name__ == "__main__":
    train(toy.load_model(), toy.load_rows())
