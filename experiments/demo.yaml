# Small untrained networks for drawn cells: seconds, and no download. They cannot grade real ones.
gan:
  width: 2
  discriminator_width: 4
  epochs: 2
  batch_size: 8
  feature_network: test_resnet
  pretrained: false

segmenter:
  architecture: standard_unet
  width: 4
  pretrained: false
  learning_rate: 0.01
  epochs: 6
  batch_size: 8
  turns: 1

finder:
  estimates_scale: false
  encoder: test_resnet
  pretrained: false
  width: 8
  size: 96
  learning_rate: 0.02
  epochs: 12
  batch_size: 8

classifier:
  backbones: [test_resnet]
  pretrained: false
  size: 32
  learning_rate: 0.005
  epochs: 8
  batch_size: 8
