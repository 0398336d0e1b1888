data: store
objective: loss
trials: 5
startup_trials: 4
finalists: none
asha: {min_epochs: 0.25}
start_with: [{max_epochs: 0, prompt: Say.}]
parameters:
  architecture: pretrained
  prompt: [Say., Describe this photo.]
  max_epochs: {by: prompt, Say.: 0, Describe this photo.: 3}
  learning_rate: {low: 1e-2, high: 5e-2, log: true}
  lora_rank: 4
  batch_size: 6
  precision: float32
decoding: {max_length: 6}
