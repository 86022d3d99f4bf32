# What `quick` changes for the outlines pipeline, whose datasets hold a few hundred cells.
finder:
  epochs: 20
  turns: 4
segmenter:
  augmentation: full
  epochs: 50
  step_budget: 1500
