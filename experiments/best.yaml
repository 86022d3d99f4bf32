# The most accurate recipe for single cells.
gan:
  size: 96
  epochs: 60
  step_budget: 2200

segmenter:
  size: 96
  augmentation: full
  learning_rate: 2.0e-3
  weight_decay: 0.05
  epochs: 40
  step_budget: 1500
  turns: 4

classifier:
  size: 140
  augmentation: stain
  layer_decay: 0.8
  label_smoothing: 0.02
  mixup: 0.5
  batch_size: 32
  epochs: 20
  step_budget: 640
  turns: 4
  close_up: true
  crop_size: true

# A whole trunk, briefly tuned, keeps more of what holds in a laboratory that it has never seen.
with_several_datasets:
  classifier:
    size: 112
    depth: null
    tuned_blocks: 6
    step_budget: 200
    balanced: true
    close_up: false  # Their magnifications differ.
