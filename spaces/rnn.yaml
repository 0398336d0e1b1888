# Lister, Nishimoto and Shah 2022: the baseline with vanilla RNN cells.
# The grid has 24 trainings.
# The paper's encoder is ResNet-50, and a set by name gets the default one. For the paper's, run
#   captune prepare coco2014 --encoder resnet50.a1_in1k --out stores/coco-resnet50
# and add --data stores/coco-resnet50.
data: coco2014
objective: sentence_bleu4_only   # the paper's "BLEU-4", which is not corpus BLEU
trials: 24
parameters:
  architecture: pre_inject
  cell: rnn
  layers: 2
  hidden_size: [512, 1024]
  embedding_size: [300, 600]
  optimizer: adam
  learning_rate: [1e-3, 5e-4, 5e-5]
  weight_decay: 0
  lr_scheduler: [none, cosine]
  image_dropout: 0
  max_epochs: 10
  batch_size: 64
  min_token_count: 2
  patience: 5
  feature_norm: none
  init: default
decoding:
  temperature: [1e-4, 1e-3, 0.01, 0.1, 0.5]   # 0.01 is not in the paper's set, but is its best
  max_length: 20
