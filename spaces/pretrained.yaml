# LoRA on the vision-language model that a store was prepared with:
#
#     captune prepare captions.csv --encoder HuggingFaceTB/SmolVLM-256M-Instruct --out stores/mine
#     captune run spaces/pretrained.yaml --data stores/mine --time-budget 2h
#
# It suits a few hundred or thousand photos. With more, --set parameters.max_epochs=0.5, or less.
objective: cider
trials: auto
finalists: none # Another seed costs as much as a dozen new trials.
asha: {min_epochs: 0.125} # The rungs at 1/8, 1/4 and 1/2 go by the loss on a few photos.
parameters:
  architecture: pretrained
  prompt:
    - Describe this photo in one short sentence.
    - Write a caption that says who or what is in this photo, what they are doing, and where.
  lora_rank: [4, 8, 16]
  lora_alpha: 16
  lora_dropout: [0, 0.05]
  lora_targets: [attention, all]
  optimizer: adam
  learning_rate: {low: 1e-4, high: 1.5e-3, log: true}
  lr_scheduler: cosine
  warmup_epochs: 0.05
  gradient_clip: 1
  batch_size: [10, 20]
  max_epochs: [1, 2]
  patience: none
  keep: objective
decoding:
  beam_width: [1, 3]
  length_penalty: 1
  max_length: auto
