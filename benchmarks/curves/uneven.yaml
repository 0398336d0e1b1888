# The 192 configurations whose learning curves are in uneven.jsonl. They differ in length and in
# vocabulary, and some parameters are conditional. LSTMs, dropout and SGD start slowly.
objective: cider
finalists: none
parameters:
  architecture: [merge, par_inject, init_inject]
  cell: [lstm, gru]
  hidden_size: 64
  optimizer: [adam, sgd]
  learning_rate: {by: optimizer, adam: [2e-3, 8e-3], sgd: 1.0}
  momentum: [0.8, 0.95]
  output_dropout: [0, 0.3]
  min_token_count: [2, 5]
  max_epochs: [5, 12]
  patience: 2
decoding:
  beam_width: [1, 3]
