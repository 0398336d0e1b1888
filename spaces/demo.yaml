# A small search on the built-in demo set of drawn shapes. It needs no download and no GPU.
data: demo
objective: cider
trials: 24
asha: {min_epochs: 1, reduction_factor: 2}
finalists: {top: 2, seeds: 3}
parameters:
  architecture: [pre_inject, par_inject, merge, init_inject]
  cell: [lstm, gru, rnn]
  hidden_size: [32, 64, 96]
  learning_rate: {low: 3e-4, high: 2e-2, log: true}
  lr_scheduler: [none, cosine]
  image_dropout: [0, 0.2]
  max_epochs: 8
decoding:
  temperature: [0, 0.5]
  beam_width: [1, 3]
