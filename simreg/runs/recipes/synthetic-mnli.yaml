# MNLI with a planted label token, BERT (the paper's table 1).
model: google-bert/bert-base-uncased
data:
  train: {path: nyu-mll/glue, config: mnli, split: train}
  eval:
    dev: {path: nyu-mll/glue, config: mnli, split: validation_matched}
  max_length: 128
bias: {kind: synthetic, prevalence: 1.0, strength: 0.95, oracle: true, train: {max_steps: 1000}}
method: {name: simreg, target: representations, direction: toward, weight: 10, tokens: all}
train: {epochs: 10, batch_size: 64, lr: 2e-5, warmup: 0.1, seed: 0}
