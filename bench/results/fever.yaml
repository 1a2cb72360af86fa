model: google/bert_uncased_L-2_H-128_A-2
data:
  train: ../shared/data/fever/train.jsonl
  eval:
    dev: ../shared/data/fever/dev.jsonl
    symmetric: ../shared/data/fever/symmetric_v0.1_generated.jsonl
    symmetric-0.2: {path: ../shared/data/fever/symmetric_v0.2_dev.jsonl, columns: {first: evidence, second: claim}}
  max_length: 64
bias: {kind: partial-input, field: claim}
# The guide has under half of the rows, so two epochs still give it fewer steps than the baseline.
method: {name: simreg, guide: {train: {epochs: 2}}}
train: {epochs: 1, batch_size: 32, lr: 2.5e-4, dropout: 0, token_budget: 2048}
