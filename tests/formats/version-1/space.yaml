trials: 3
finalists: {top: 1, seeds: 2}
parameters:
  architecture: [merge, par_inject, pre_inject]
  hidden_size: 4
  learning_rate: 0.05
  min_token_count: 1
  max_epochs: 3
decoding: {beam_width: [1, 2]}
