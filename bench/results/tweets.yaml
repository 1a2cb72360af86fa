model: google/bert_uncased_L-2_H-128_A-2
data:
  train: ../shared/data/tweets/train.csv
  eval:
    dev: ../shared/data/tweets/dev.csv
    test: ../shared/data/tweets/test.csv
    hatecheck:
      path: ../shared/data/hatecheck/cases.csv
      columns: {first: test_case, label: label_gold, groups: functionality}
bias:
  kind: words
  words: [gay, gays, queer, lesbian, homosexual, trans, transgender, black, blacks, white, whites, jew, jews,
    jewish, muslim, muslims, islam, mexican, mexicans, asian, asians, immigrant, immigrants, woman, women]
metric: worst_group
train: {epochs: 1, lr: 2e-4, dropout: 0, balance: classes, on_collapse: warn}
