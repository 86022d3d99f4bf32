# What `quick` changes for the outlines pipeline, whose datasets hold a few hundred cells.
finder:
  estimates_scale: true
  epochs: 20
  turns: 4
segmenter:
  size: 96
  augmentation: full
  learning_rate: 2.0e-3
  epochs: 50
  step_budget: 1500
  turns: 4

# Each dataset is drawn equally often, so the first needs more steps to keep its share.
with_several_datasets:
  finder:
    augmentation: stain
    step_budget: 1000
  segmenter:
    augmentation: stain
    step_budget: 2400
