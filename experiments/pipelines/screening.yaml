# What `quick` changes for the screening pipeline, which grades thousands of cells a slide.
sensitivity: 0.98  # The finder loses cells too, so the classifier may lose few.
finder:
  estimates_scale: true
  zoom: 0.375
  size: 128
  augmentation: stain
  step_budget: 3600
  epochs: 50
  abnormal_weight: 3
  turns: 1
  faint: 0.5
classifier:
  size: 70
  tuned_blocks: null
  layer_decay: 0.8
  step_budget: 1100
  epochs: 8
  turns: 2
  turn_from: 0.25
