finalists: none
parameters:
  architecture: released_net:Gated
  hidden_size: 8
  feature_norm: centred_l2
  learning_rate: 0.05
  batch_size: 15
  max_epochs: 8
