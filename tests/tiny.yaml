# Small untrained networks: the whole pipeline in seconds, with no download.
gan:
  size: 64
  width: 2
  discriminator_width: 4
  epochs: 2
  batch_size: 8
  feature_network: test_resnet
  pretrained: false
segmenter:
  architecture: standard_unet
  width: 4
  size: 64
  epochs: 2
  batch_size: 8
  learning_rate: 0.01
  turns: 1
finder:
  estimates_scale: false
  encoder: test_resnet
  pretrained: false
  width: 8
  size: 96
  epochs: 8
  batch_size: 8
  learning_rate: 0.02
classifier:
  backbones: [test_resnet]
  pretrained: false
  size: 32
  epochs: 2
  batch_size: 8
  turns: 2
wandb:
  mode: disabled
slides:
  tile: 128
  members: 3
  epochs: 1
