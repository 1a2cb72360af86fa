model: sentence-transformers/all-MiniLM-L6-v2
data:
  train: ../shared/data/fever/train.jsonl
  eval: {dev: ../shared/data/fever/dev.jsonl, symmetric: ../shared/data/fever/symmetric_v0.1_generated.jsonl}
  max_length: 48
bias: {kind: partial-input, field: claim}
method: {name: simreg}
train: {max_steps: 220, batch_size: 16, lr: 1e-4, dropout: 0, token_budget: 2048}
precision: bf16
