# What `quick` changes for the cervigram pipeline.
segmenter:
  size: 192
  learning_rate: 2.0e-3
  epochs: 20
  step_budget: 1200
  turns: 4
classifier:
  backbones: [cervixnet]
  size: 192
  augmentation: turns
  balanced: true
  epochs: 30
  turns: 4
