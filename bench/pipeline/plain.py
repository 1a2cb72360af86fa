"""One fine-tuning as the Transformers docs teach it, on batches grouped by length."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    arguments = parser.parse_args()
    recipe = json.loads(arguments.recipe.read_text())
    data, settings = recipe["data"], recipe["train"]
    tokenizer = AutoTokenizer.from_pretrained(recipe["model"])

    def encoded(file: str) -> Dataset:
        rows = Dataset.from_list([json.loads(line) for line in Path(file).read_bytes().splitlines()])
        return rows.class_encode_column("label").map(
            lambda batch: tokenizer(
                batch["evidence"], batch["claim"], truncation=True, max_length=data["max_length"]
            ),
            batched=True,
        )

    train = encoded(data["train"])
    config = AutoConfig.from_pretrained(recipe["model"], num_labels=train.features["label"].num_classes)
    config.update({name: settings["dropout"] for name in config.to_dict() if "dropout" in name})
    trainer = Trainer(
        model_init=lambda: AutoModelForSequenceClassification.from_pretrained(recipe["model"], config=config),
        args=TrainingArguments(
            str(arguments.recipe.with_name("plain")),
            num_train_epochs=settings["epochs"],
            per_device_train_batch_size=settings["batch_size"],
            learning_rate=settings["lr"],
            bf16=recipe["precision"] == "bf16-mixed",
            use_cpu=not torch.cuda.is_available(),
            seed=settings["seed"],
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=train,
        processing_class=tokenizer,
    )
    start = time.perf_counter()
    trainer.train()
    trainer.save_model()
    parts = {"training": time.perf_counter() - start}
    # Its own grouping by length would return the answers in an order that it does not tell.
    dev, trainer.args.train_sampling_strategy = encoded(data["eval"]["dev"]), "random"
    order = np.argsort([len(each) for each in dev["input_ids"]])
    answers = trainer.predict(dev.select(order))
    right = (answers.predictions.argmax(1) == answers.label_ids)[order.argsort()].tolist()
    arguments.recipe.with_name("result.json").write_text(json.dumps({"parts": parts, "right": right}))


if __name__ == "__main__":
    main()
