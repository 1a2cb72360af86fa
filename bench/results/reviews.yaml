model: google/bert_uncased_L-2_H-128_A-2
data:
  train: ../shared/data/reviews/train.tsv
  eval:
    dev: ../shared/data/reviews/dev.tsv
    test: ../shared/data/reviews/test.tsv
    revised: ../shared/data/reviews/test_revised.tsv
  max_length: 128
method: {name: simreg, guide: {data: ../shared/data/reviews/train_revised.tsv}}
train: {epochs: 2, batch_size: 16, lr: 2e-4, dropout: 0, on_collapse: warn}
