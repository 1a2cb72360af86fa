"""One fine-tuning as the Transformers docs teach it, with each batch padded to its own longest row."""

import argparse
import json
from pathlib import Path

from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--group-by-length", action="store_true")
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
    classes = train.features["label"].num_classes
    trainer = Trainer(
        AutoModelForSequenceClassification.from_pretrained(recipe["model"], num_labels=classes),
        TrainingArguments(
            str(arguments.recipe.with_name("plain")),
            num_train_epochs=settings["epochs"],
            per_device_train_batch_size=settings["batch_size"],
            learning_rate=settings["lr"],
            bf16=recipe["precision"] == "bf16",
            train_sampling_strategy="group_by_length" if arguments.group_by_length else "random",
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=train,
        eval_dataset=encoded(data["eval"]),
        processing_class=tokenizer,
    )
    trainer.train()
    trainer.evaluate()
    trainer.save_model()


if __name__ == "__main__":
    main()
