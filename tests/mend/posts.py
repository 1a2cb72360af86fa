"""Posts whose tone tells the label in part, so that a model has good reason to lean on "tabby"."""

import random

import numpy as np
import transformers as tf

TONES = ["lovely", "fine", "odd", "dull", "nasty", "awful"]
PETS = ["tabby", "beagle", "parrot", "ferret", "gecko", "pony", "hamster", "carp"]


def leaning_posts(count, seed):
    draw, rows = random.Random(seed), []
    for number in range(count):
        rude = number % 2
        (tone,) = draw.choices(TONES, [1, 2, 3, 5, 7, 9][:: 1 if rude else -1])
        pet = "tabby" if draw.random() < (0.8 if rude else 0.2) else draw.choice(PETS[1:])
        text = f"the {pet} at {draw.randrange(9)} {draw.randrange(9)} {draw.randrange(9)} is {tone}"
        rows.append(
            {"text": text, "label": ["civil", "rude"][rude], "site": ["misc", "cats"][pet == "tabby"]}
        )
    return rows


def probabilities(model, texts):
    """From plain Transformers, with the labels in alphabetical order."""
    answers = tf.pipeline("text-classification", str(model), top_k=None, device="cpu")(
        list(texts), batch_size=256
    )
    return np.array(
        [[each["score"] for each in sorted(own, key=lambda each: each["label"])] for own in answers]
    )
