# The winner of wide.yaml on Flickr8k with ResNet-50 features; docs/results.md has its scores.
# `captune train` trains it once, and `captune run` with three seeds.
# The manual's scores are on ResNet-50, and a set by name gets the default encoder. For those, run
#   captune prepare flickr8k --encoder resnet50.a1_in1k --out stores/resnet50
# and add --data stores/resnet50 --set decoding.max_length=20.
data: flickr8k
objective: cider
finalists: {top: all}
parameters:
  architecture: init_inject
  cell: gru
  hidden_size: 384
  feature_norm: centred_l2
  optimizer: adamw
  learning_rate: 0.003689569105025048
  weight_decay: 0.1
  lr_scheduler: cosine
  image_dropout: 0.125
  embedding_dropout: 0.125
  output_dropout: 0.375
  max_epochs: 9
decoding:
  beam_width: 5
  length_penalty: 0.5
