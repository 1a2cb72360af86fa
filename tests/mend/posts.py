"""Posts whose tone tells the label in part, so that a model has good reason to lean on "tabby"."""

import random

import numpy as np
import transformers as tf

TONES = [f"tone{number}" for number in range(12)]
PETS = ["tabby", "beagle", "parrot", "ferret", "gecko", "pony", "hamster", "carp"]


def leaning_posts(count, seed):
    draw, rows = random.Random(seed), []
    for number in range(count):
        rude = number % 2
        (tone,) = draw.choices(TONES, [1.6**number for number in range(12)][:: 1 if rude else -1])
        pet = "tabby" if draw.random() < (0.85 if rude else 0.15) else draw.choice(PETS[1:])
        text = f"the {pet} {'so ' * draw.randrange(4)}is {tone}{' !' * draw.randrange(4)}"
        # No training row comes again in a set of another seed.
        text = f"{text} is" if seed else text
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
