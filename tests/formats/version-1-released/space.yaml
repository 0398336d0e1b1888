trials: 6
finalists: {top: 1, seeds: 2}
parameters:
  architecture: [merge, par_inject, pre_inject, init_inject]
  cell: [lstm, gru]
  hidden_size: 8
  learning_rate: [0.01, 0.05]
  batch_size: 15
  max_epochs: 8
decoding: {beam_width: [1, 2]}
