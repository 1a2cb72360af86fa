# MNLI and HANS, word-overlap bias, BERT (the paper's table 3).
model: google-bert/bert-base-uncased
data:
  train: {path: nyu-mll/glue, config: mnli, split: train}
  eval:
    dev: {path: nyu-mll/glue, config: mnli, split: validation_matched}
    hans: {path: jhu-cogsci/hans, revision: refs/convert/parquet, split: validation}
  max_length: 128
bias: {kind: lexical-overlap, threshold: 0.65}
method: {name: simreg, target: representations, direction: toward, weight: 10, tokens: all}
train: {epochs: 10, batch_size: 64, lr: 2e-5, warmup: 0.1, seed: 0}
