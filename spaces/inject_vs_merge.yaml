# Tanti, Gatt and Camilleri 2017: should the image enter the LSTM (inject), or come after it (merge)?
# All 18 configurations are trained in full. The paper's features came from VGG, so figures
# from another encoder are not a like-for-like comparison.
# The manual's scores are on ResNet-50, and a set by name gets the default encoder. For those, run
#   captune prepare flickr8k --encoder resnet50.a1_in1k --out stores/resnet50
# and add --data stores/resnet50.
data: flickr8k
objective: cider
sampler: grid
asha: none
finalists: {top: all, seeds: 3}
parameters:
  architecture: [par_inject, merge]
  cell: lstm
  layers: 1
  hidden_size: [128, 256, 512]
  embedding_size: {same_as: hidden_size}
  image_embedding_size: {same_as: hidden_size}
  min_token_count: [3, 4, 5]
  feature_norm: l2
  init: xavier
  optimizer: adam
  learning_rate: 1e-3
  batch_size: 50
  patience: 1                    # stop at the first epoch that is worse, and keep the one before
  max_epochs: 100                # the paper has no limit; early stopping comes long before this
decoding:
  beam_width: 3
  length_penalty: 0
  max_length: 20
