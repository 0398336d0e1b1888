# The winner of modern.yaml on Flickr8k with SigLIP's 3x3 grid; docs/results.md has its scores.
# `captune train` trains it once, and `captune run` with three seeds.
# Those scores are with --set decoding.max_length=20.
data: stores/siglip
objective: cider
finalists: {top: all}
parameters:
  architecture: attention
  cell: gru
  hidden_size: 384
  feature_norm: standardised
  optimizer: adamw
  learning_rate: 0.001257142597030669
  weight_decay: 0.1
  gradient_clip: 1
  lr_scheduler: cosine
  warmup_epochs: 0.5
  label_smoothing: 0.1
  image_dropout: 0.1
  embedding_dropout: 0
  output_dropout: 0
  batch_size: 60
  min_token_count: 4
  max_epochs: 6
  patience: none
  keep: objective
  self_critical_epochs: 8
  self_critical_learning_rate: 0.000206171453778973
decoding:
  beam_width: 3
  length_penalty: 1
  no_repeat_ngram: 3
