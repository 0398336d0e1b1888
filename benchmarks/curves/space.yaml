# The 192 configurations whose learning curves are in table.jsonl.
objective: cider
finalists: none
parameters:
  architecture: [pre_inject, par_inject, merge, init_inject]
  cell: [lstm, gru]
  hidden_size: [48, 96]
  learning_rate: [5e-4, 2e-3, 8e-3]
  lr_scheduler: [none, cosine]
  image_dropout: [0, 0.25]
  max_epochs: 8
  patience: none
decoding:
  temperature: [0, 0.1, 0.5]
  beam_width: [1, 3]
