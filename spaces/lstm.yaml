# Lister, Nishimoto and Shah 2022, the baseline: an LSTM that takes the image as its first input.
# The grid has 3,600 trainings.
# The paper's encoder is ResNet-50, and a set by name gets the default one. For the paper's, run
#   captune prepare coco2014 --encoder resnet50.a1_in1k --out stores/coco-resnet50
# and add --data stores/coco-resnet50.
data: coco2014
objective: sentence_bleu4_only   # the paper's "BLEU-4", which is not corpus BLEU
trials: 60
parameters:
  architecture: pre_inject
  cell: lstm
  layers: 2
  hidden_size: [256, 512, 1024, 2048, 4096]
  embedding_size: [150, 300, 512, 600, 1200]
  optimizer: [adam, sgd]
  learning_rate: [1e-2, 5e-3, 5e-4, 5e-5]
  momentum: 0.9                  # the paper gives none; this is the usual value
  weight_decay: [0, 1e-3, 1e-4]
  lr_scheduler: [none, step, cosine]
  image_dropout: [0, 0.5]
  max_epochs: {by: optimizer, adam: 10, sgd: 25}
  batch_size: 64
  min_token_count: 2
  patience: 5
  feature_norm: none
  init: default
decoding:
  temperature: [0, 0.5, 0.1, 0.05, 0.01, 0.005, 0.001, 5e-4, 1e-4, 5e-5, 1e-5]
  max_length: 20
