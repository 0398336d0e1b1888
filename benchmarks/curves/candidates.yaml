# The space from which the portfolio's candidates are drawn, to be trained on each task in tasks/.
objective: cider
finalists: none
parameters:
  architecture: [init_inject, merge, par_inject]
  cell: [gru, lstm]
  hidden_size: [128, 192, 256]
  embeddings: [separate, tied]
  feature_norm: [centred_l2, standardised]
  optimizer: adamw
  learning_rate: {low: 1.5e-3, high: 1.2e-2, log: true}
  weight_decay: [0.03, 0.1, 0.3]
  gradient_clip: 1
  lr_scheduler: cosine
  warmup_epochs: 0.5
  label_smoothing: [0, 0.1]
  image_dropout: [0.1, 0.3, 0.5]
  embedding_dropout: [0, 0.15, 0.3]
  output_dropout: [0.1, 0.3, 0.5]
  batch_size: [32, 64]
  min_token_count: [2, 4]
  max_epochs: [6, 9, 12]
  patience: none
  keep: objective
  self_critical_epochs: [0, 3]
  self_critical_learning_rate: {low: 1.5e-4, high: 8e-4, log: true}
decoding:
  beam_width: [1, 3]
  length_penalty: 1
