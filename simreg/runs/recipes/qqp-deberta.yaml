# QQP and PAWS, word-overlap bias, DeBERTa-V3 (the paper's table 5).
# For DeBERTa-V1 (table 13), set model=microsoft/deberta-base. Pickled weights need --allow-code.
model: microsoft/deberta-v3-base
data:
  train: {path: nyu-mll/glue, config: qqp, split: train}
  eval:
    dev: {path: nyu-mll/glue, config: qqp, split: validation}
    # Not on the Hub: build PAWS-QQP with the GitHub repository google-research-datasets/paws.
    paws: {path: data/paws-qqp.tsv, labels: [not_duplicate, duplicate]}
  max_length: 128
bias: {kind: lexical-overlap, threshold: 0.65}
method: {name: simreg, target: representations, direction: toward, weight: 10, tokens: all}
train: {epochs: 10, batch_size: 64, lr: 2e-5, warmup: 0.1, seed: 0}
