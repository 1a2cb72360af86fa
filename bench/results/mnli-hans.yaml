model: google/bert_uncased_L-2_H-128_A-2
data:
  train: ../shared/data/mnli/train.jsonl
  eval:
    dev: ../shared/data/mnli/dev_matched.jsonl
    hans: {path: ../shared/data/hans/eval.jsonl, columns: {groups: [heuristic]}}
  max_length: 48
bias: {kind: lexical-overlap}
method: {name: simreg}
train: {epochs: 1, lr: 5e-4, dropout: 0, token_budget: 2048}
