# bench.results.starts puts samples of the first two files in their place.
model: distilbert/distilgpt2
lora: {r: 8, lora_alpha: 16, target_modules: all-linear}
data:
  train: ../shared/data/fever/train.jsonl
  eval: {dev: ../shared/data/fever/dev.jsonl, symmetric: ../shared/data/fever/symmetric_v0.1_generated.jsonl}
  max_length: 64
bias: {kind: partial-input, field: claim}
method: {name: simreg, guide: {train: {epochs: 2}}}
train: {epochs: 1, batch_size: 16, lr: 5e-4, dropout: 0, on_collapse: warn}
precision: bf16
