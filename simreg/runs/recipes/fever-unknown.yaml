# FEVER and FEVER-Symmetric, unknown bias, BERT (the paper's table 4).
model: google-bert/bert-base-uncased
data:
  # The paper trains on the split of Schuster et al. (2019), which is not on the Hub.
  train: {path: pietrolesci/nli_fever, split: train}
  eval:
    dev: {path: pietrolesci/nli_fever, split: dev}
    # Not on the Hub: version 0.1, from the GitHub repository TalSchuster/FeverSymmetric.
    symmetric: data/fever-symmetric.jsonl
  max_length: 128
bias: {kind: weak-model, model: google/bert_uncased_L-2_H-128_A-2}
method: {name: simreg, target: representations, direction: toward, weight: 10, tokens: all}
train: {epochs: 10, batch_size: 64, lr: 2e-5, warmup: 0.1, seed: 0}
