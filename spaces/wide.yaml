# A wide search for Flickr8k: the plain recurrent decoders, two cells, sizes, regularisers and decoding.
# The manual's scores are on ResNet-50, and a set by name gets the default encoder. For those, run
#   captune prepare flickr8k --encoder resnet50.a1_in1k --out stores/resnet50
# and add --data stores/resnet50 --set decoding.max_length=20.
data: flickr8k
objective: cider
trials: 80
# ASHA ranks by loss, since early greedy scores are too noisy to tell good models apart. It starts at
# epoch 2, since regularised models start slowly.
asha: {min_epochs: 2, reduction_factor: 2, watch: loss}
start_with:
  - architecture: init_inject
    cell: gru
    hidden_size: 256
    embeddings: separate
    feature_norm: centred_l2
    learning_rate: 5e-3
    weight_decay: 0.1
    lr_scheduler: cosine
    gradient_clip: 1
    label_smoothing: 0.1
    image_dropout: 0.375
    embedding_dropout: 0.25
    output_dropout: 0.375
parameters:
  architecture: [pre_inject, par_inject, merge, init_inject]
  cell: [lstm, gru]
  hidden_size: [128, 256, 384]
  embeddings: [separate, tied]
  feature_norm: [l2, centred_l2]
  optimizer: adamw
  learning_rate: {low: 2e-3, high: 1e-2, log: true}
  weight_decay: [0.03, 0.1, 0.3]
  lr_scheduler: [step, cosine]
  step_epochs: 6
  gradient_clip: [0, 1]
  label_smoothing: [0, 0.1]
  image_dropout: {low: 0.125, high: 0.5, step: 0.125}
  embedding_dropout: {low: 0, high: 0.5, step: 0.125}
  output_dropout: {low: 0.125, high: 0.5, step: 0.125}
  max_epochs: 9
decoding:
  beam_width: [1, 3, 5]
  length_penalty: [0, 0.5, 1]
