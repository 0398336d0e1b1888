# A wide search for Flickr8k: every architecture, two cells, sizes, regularisers and decoding.
data: flickr8k
objective: cider
trials: 80
asha: {reduction_factor: 2}   # well regularised models start slowly
start_with:
  - {architecture: merge, hidden_size: 256, image_dropout: 0.25, output_dropout: 0.25, learning_rate: 2e-3, lr_scheduler: cosine}
parameters:
  architecture: [pre_inject, par_inject, merge, init_inject]
  cell: [lstm, gru]
  hidden_size: [128, 256, 384, 512]
  embeddings: [separate, tied]
  feature_norm: [l2, centred_l2]
  optimizer: adamw
  learning_rate: {low: 7e-4, high: 8e-3, log: true}
  weight_decay: [0, 0.01, 0.1]
  lr_scheduler: [none, step, cosine]
  gradient_clip: [0, 1]
  label_smoothing: [0, 0.1]
  image_dropout: {low: 0, high: 0.5, step: 0.125}
  embedding_dropout: {low: 0, high: 0.5, step: 0.125}
  output_dropout: {low: 0, high: 0.5, step: 0.125}
  max_epochs: 9
decoding:
  beam_width: [1, 3, 5]
  length_penalty: [0, 0.5, 1]
