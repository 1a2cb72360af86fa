"""Scoring beside a Transformers pipeline at batch size 32: python -m bench.pipeline.scoring"""

import argparse
import json
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from transformers import pipeline

from bench.loss.machine import describe
from simreg.data.examples import Examples
from simreg.models.spec import predict_logits
from simreg.models.transformer import TransformerSpec


def read_pairs(file: Path, count: int) -> Examples:
    with file.open() as lines:
        rows = [json.loads(line) for line in islice(lines, count)]
    columns = ([str(row[name]) for row in rows] for name in ("evidence", "claim", "label"))
    return Examples.from_columns(file.name, *columns)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pipeline.scoring", description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/fever/dev.jsonl"))
    parser.add_argument("--rows", type=int, default=2000)
    arguments = parser.parse_args()
    examples = read_pairs(arguments.data, arguments.rows)
    spec = TransformerSpec.open(arguments.model, examples, 256)
    model = spec.build(None).eval()
    rival = pipeline("text-classification", model, tokenizer=spec.tokenizer, top_k=None, batch_size=32)
    texts = zip(examples.column("first").to_pylist(), examples.column("second").to_pylist(), strict=True)
    pairs = [{"text": first, "text_pair": second} for first, second in texts]
    # Ours runs between the rival's two halves, so that drift cancels. Both tokenize inside their time.
    marks, half = [time.process_time()], len(pairs) // 64 * 32
    answers = rival(pairs[:half], truncation=True, max_length=256)
    marks.append(time.process_time())
    logits = predict_logits(model, spec.collator(examples), len(spec.labels), "SimReg")
    marks.append(time.process_time())
    answers += rival(pairs[half:], truncation=True, max_length=256)
    before, ours, after = np.diff([*marks, time.process_time()])
    by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
    wanted = torch.tensor([[scores[label] for label in spec.labels] for scores in by_label])
    print(f"{describe()}. {arguments.model}, {len(examples):,} rows.")
    print(f"CPU seconds: SimReg {ours:.1f}, pipeline {before + after:.1f}: {(before + after) / ours:.2f}×.")
    print(
        f"Probabilities differ by at most {(torch.from_numpy(logits).softmax(1) - wanted).abs().max():.0e}."
    )


if __name__ == "__main__":
    main()
