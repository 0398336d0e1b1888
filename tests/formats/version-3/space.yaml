data: store
trials: 6
limits: {parameter_count: 2000}
finalists: {top: 1, seeds: 2}
asha: {min_epochs: 0.5}
parameters:
  architecture: [attention, init_inject]
  hidden_size: [6, 8, 64]
  embedding_size: 6
  learning_rate: [0.01, 0.02, 0.05]
  batch_size: 15
  warmup_epochs: 0.5
  max_epochs: 4.5
  keep: objective
  self_critical_epochs: 0.5
decoding: {beam_width: [1, 2], no_repeat_ngram: 2}
