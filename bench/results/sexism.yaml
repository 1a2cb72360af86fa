model: google/bert_uncased_L-2_H-128_A-2
data:
  train: &all {path: ../shared/data/sexism/all.csv, columns: {label: label_sexist}, split: train}
  eval:
    dev: {<<: *all, split: dev}
    test: {<<: *all, split: test}
bias: {kind: words, words: [woman, women, girl, girls, female, females, she, her, wife, lady, ladies]}
metric: worst_group
train: {epochs: 1, lr: 2e-4, dropout: 0, balance: classes, on_collapse: warn}
