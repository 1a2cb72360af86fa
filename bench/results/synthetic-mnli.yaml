model: google/bert_uncased_L-2_H-128_A-2
data:
  train: ../shared/data/mnli/train.jsonl
  eval: {dev: ../shared/data/mnli/dev_matched.jsonl}
  max_length: 48
bias: {kind: synthetic, prevalence: 1.0, strength: 0.95, train: {max_steps: 100}}
method: {name: simreg}
train: {epochs: 1, lr: 5e-4, dropout: 0, token_budget: 2048}
