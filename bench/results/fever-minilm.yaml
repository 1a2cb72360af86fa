model: sentence-transformers/all-MiniLM-L6-v2
data:
  train: ../shared/data/fever/train.jsonl
  eval: {dev: ../shared/data/fever/dev.jsonl, symmetric: ../shared/data/fever/symmetric_v0.1_generated.jsonl}
  max_length: 64
bias: {kind: partial-input, field: claim}
# The guide's rows are the hard ones, and it needs longer to leave chance.
method: {name: simreg, guide: {train: {max_steps: 400}}}
train: {max_steps: 220, batch_size: 32, lr: 1e-4, dropout: 0, token_budget: 2048}
precision: bf16
