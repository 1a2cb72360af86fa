# MNLI and MNLI-hard, hypothesis-only bias, DeBERTa-V3 (the paper's table 5).
# For DeBERTa-V1 (table 13), set model=microsoft/deberta-base. Pickled weights need --allow-code.
model: microsoft/deberta-v3-base
data:
  train: {path: nyu-mll/glue, config: mnli, split: train}
  eval:
    dev: {path: nyu-mll/glue, config: mnli, split: validation_matched}
    # Not on the Hub: the hard rows of dev-mismatched, from Karimi Mahabadi et al. (2020).
    hard: data/mnli-hard.jsonl
  max_length: 128
bias: {kind: partial-input, field: second}
method: {name: simreg, target: representations, direction: toward, weight: 10, tokens: all}
train: {epochs: 10, batch_size: 64, lr: 2e-5, warmup: 0.1, seed: 0}
