# Attention, a transformer and the best plain recurrent decoder, each ending in self-critical epochs.
# It needs patch features:
#   captune prepare flickr8k --grid 3 --out stores/siglip
data: stores/siglip
objective: cider
trials: 24
parameters:
  architecture: [attention, transformer, init_inject]
  cell: [gru, lstm]
  layers: {by: architecture, transformer: [1, 2], attention: 1, init_inject: 1}
  hidden_size: [256, 384]
  heads: [4, 8]
  embeddings: [separate, tied]
  feature_norm: standardised
  optimizer: adamw
  learning_rate: {low: 8e-4, high: 5e-3, log: true}
  weight_decay: [0.1, 0.3]
  gradient_clip: 1
  lr_scheduler: cosine
  warmup_epochs: 0.5
  label_smoothing: [0, 0.1]
  image_dropout: {low: 0.1, high: 0.5, step: 0.1}
  embedding_dropout: {low: 0, high: 0.3, step: 0.1}
  output_dropout: {low: 0, high: 0.4, step: 0.1}
  residual_dropout: [0.1, 0.2]
  batch_size: 60
  min_token_count: 4
  max_epochs: 6
  patience: none
  keep: objective
  self_critical_epochs: 8
  self_critical_learning_rate: {low: 1e-4, high: 6e-4, log: true}
decoding:
  beam_width: [1, 3]
  length_penalty: [0.5, 1]
  no_repeat_ngram: [0, 3]
