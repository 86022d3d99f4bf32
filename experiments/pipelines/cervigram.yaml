# What `quick` changes for the cervigram pipeline.
segmenter:
  size: 192
classifier:
  backbones: [cervixnet]
  size: 192
  augmentation: turns
  balanced: true
  epochs: 30
