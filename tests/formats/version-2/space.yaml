data: store
trials: 6
limits: {parameter_count: 2000}
finalists: {top: 1, seeds: 2}
parameters:
  architecture: [attention, transformer]
  layers: 1
  hidden_size: [6, 8, 64]
  learning_rate: [0.01, 0.02, 0.05]
  batch_size: 15
  warmup_epochs: 0.5
  max_epochs: 6
  keep: objective
  self_critical_epochs: 2
decoding: {beam_width: [1, 2], no_repeat_ngram: 2}
