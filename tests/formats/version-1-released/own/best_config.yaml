# Trial 1, with seeds 0. model/ is that of --seed 0.
data: /tmp/sample/store
objective: cider
parameters:
  architecture: released_net:Gated
  cell: lstm
  layers: 1
  hidden_size: 8
  embedding_size: 8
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
  feature_norm: centred_l2
  init: xavier
  batch_size: 15
  min_token_count: 3
  max_epochs: 8
  patience: 3
decoding:
  temperature: 0.0
  beam_width: 1
  length_penalty: 0.0
  max_length: 20
