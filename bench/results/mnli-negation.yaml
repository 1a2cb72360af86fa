model: google/bert_uncased_L-2_H-128_A-2
data:
  train: ../shared/data/mnli/train.jsonl
  eval: {dev: {holdout: 0.1}, test: ../shared/data/mnli/dev_matched.jsonl}
  max_length: 128
bias: {kind: words, words: [nobody, no, never, nothing], field: second}
metric: worst_group
train: {epochs: 1, lr: 2e-4, dropout: 0, balance: classes, on_collapse: warn}
