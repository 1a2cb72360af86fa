# MNLI, HANS and MNLI-hard, unknown bias, BERT (the paper's table 4).
model: google-bert/bert-base-uncased
data:
  train: {path: nyu-mll/glue, config: mnli, split: train}
  eval:
    dev: {path: nyu-mll/glue, config: mnli, split: validation_matched}
    hans: {path: jhu-cogsci/hans, revision: refs/convert/parquet, split: validation}
    # Not on the Hub: the hard rows of dev-mismatched, from Karimi Mahabadi et al. (2020).
    hard: data/mnli-hard.jsonl
  max_length: 128
bias: {kind: weak-model, model: google/bert_uncased_L-2_H-128_A-2}
method: {name: simreg, target: representations, direction: toward, weight: 10, tokens: all}
train: {epochs: 10, batch_size: 64, lr: 2e-5, warmup: 0.1, seed: 0}
