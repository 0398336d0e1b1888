# Trial 3, with seeds 1, 2. model/ is that of --seed 2.
data: store@sha256:b7244689dbfdc9d8
objective: cider
parameters:
  architecture: init_inject
  cell: lstm
  layers: 1
  hidden_size: 6
  embedding_size: 6
  embeddings: separate
  optimizer: adam
  learning_rate: 0.05
  weight_decay: 0.0
  gradient_clip: 0.0
  label_smoothing: 0.0
  lr_scheduler: none
  image_dropout: 0.0
  embedding_dropout: 0.0
  output_dropout: 0.0
  feature_norm: l2
  init: xavier
  batch_size: 15
  min_token_count: 3
  max_epochs: 4.5
  patience: 3
  precision: float32
  warmup_epochs: 0.5
  keep: objective
  self_critical_epochs: 0.5
  self_critical_learning_rate: 5e-05
decoding:
  temperature: 0.0
  beam_width: 2
  length_penalty: 0.0
  max_length: 20
  no_repeat_ngram: 2
