# What `captune run --data STORE` searches. Each `auto` is fitted to the store, the hardware and the
# time budget. `--dry-run` prints the result, as a file to edit.
objective: cider
trials: auto
finalists: auto
asha: {min_epochs: auto}
start_with:
  - architecture: init_inject
    cell: gru
    hidden_size: auto
    embeddings: tied
    feature_norm: centred_l2
    learning_rate: 6e-3
    weight_decay: 0.1
    label_smoothing: 0  # It would put stray words into the samples of self-critical epochs.
    image_dropout: 0.3
    embedding_dropout: 0.15
    output_dropout: 0.3
    batch_size: auto
    max_epochs: auto
    self_critical_epochs: auto
    self_critical_learning_rate: 8e-4
parameters:
  architecture: auto
  cell: [gru, lstm]
  hidden_size: auto
  embeddings: [tied, separate]
  feature_norm: [centred_l2, standardised]
  optimizer: adamw
  learning_rate: auto
  weight_decay: [0.03, 0.1, 0.3]
  gradient_clip: 1
  lr_scheduler: cosine
  warmup_epochs: auto
  label_smoothing: [0, 0.1]
  image_dropout: [0.1, 0.3, 0.5]
  embedding_dropout: [0, 0.15, 0.3]
  output_dropout: [0.1, 0.3, 0.5]
  batch_size: auto
  min_token_count: auto
  max_epochs: auto
  patience: none
  keep: objective
  self_critical_epochs: auto
  self_critical_learning_rate: {low: 2e-4, high: 1.2e-3, log: true}
  precision: auto
decoding:
  beam_width: auto
  length_penalty: 1
  max_length: auto
  no_repeat_ngram: auto
