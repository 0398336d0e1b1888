# Trial 4, with seeds 0. model/ is that of --seed 0.
data: store@sha256:b7bbe9f68c8b7703
objective: loss
parameters:
  architecture: pretrained
  optimizer: adam
  learning_rate: 0.04141307050329101
  weight_decay: 0.0
  gradient_clip: 1.0
  lr_scheduler: cosine
  batch_size: 6
  max_epochs: 3
  patience: 3
  precision: float32
  warmup_epochs: 0.1
  keep: loss
  self_critical_epochs: 0
  lora_rank: 4
  lora_alpha: 16.0
  lora_dropout: 0.0
  lora_targets: all
  prompt: Describe this photo.
decoding:
  temperature: 0.0
  beam_width: 1
  length_penalty: 0.0
  max_length: 6
  no_repeat_ngram: 0
