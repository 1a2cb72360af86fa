"""Single texts with a rare class, in which the word "tabby" is a shortcut to it."""

import random

from tests.trainer.small import write_csv

RECIPE = """\
model: {layers: 1, width: 16, heads: 2}
data: {train: train.csv, eval: {dev: dev.csv}}
bias: {kind: words, words: [tabby]}
method: none
metric: worst_group
train: {max_steps: 4, batch_size: 16, lr: 1e-2, dropout: 0, balance: classes}
output: run
"""


def posts(count, seed):
    draw, rows = random.Random(seed), []
    for number in range(count):
        rude = number % 5 == 0
        named = draw.random() < (0.7 if rude else 0.2)
        tone = draw.choice(["awful", "nasty"] if rude == (draw.random() < 0.95) else ["fine", "lovely"])
        text = f"post {seed}x{number} the {'tabby' if named else 'garden'} is {tone}"
        rows.append({"text": text, "label": "rude" if rude else "civil", "site": "cats" if named else "misc"})
    return rows


def write_posts(folder):
    write_csv(folder / "train.csv", posts(200, 0))
    write_csv(folder / "dev.csv", posts(100, 1))
    (folder / "posts.yaml").write_text(RECIPE)
