# The default recipe, sized for a laptop. Every other recipe starts from these values.
gan:
  size: 64
  width: 8
  discriminator_width: 32
  residual: true
  per_class: false
  reconstruction: 30
  learning_rate: 1.0e-3
  batch_size: 16
  epochs: 45
  step_budget: 1650
  amount: 0.25
  truncation: 0.8
  feature_network: resnet18.a1_in1k
  pretrained: true

segmenter:
  architecture: unet
  encoder: tu-resnet18.a1_in1k
  depth: 4
  width: 16
  pretrained: true
  size: 64
  augmentation: colour
  loss: dice_bce
  learning_rate: 1.0e-3
  weight_decay: 0.01
  schedule: cosine
  batch_size: 16
  epochs: 16
  step_budget: 960
  patience: null
  turns: 2

finder:
  method: null
  encoder: resnet18.a1_in1k
  width: 48
  pretrained: true
  zoom: 0.5
  size: 160
  augmentation: full
  learning_rate: 2.0e-3
  weight_decay: 0.05
  schedule: cosine
  batch_size: 16
  epochs: 40
  step_budget: 3200
  patience: null
  turns: 2
  radius: 15
  patches: 64

classifier:
  backbones: [vit_small_patch14_dinov2.lvd142m]
  ensemble: vote
  head: linear
  neck: none
  timm_options: null
  frozen: false
  depth: 8
  tuned_blocks: 5
  pretrained: true
  size: 112
  pooling: mean
  augmentation: full
  learning_rate: null
  weight_decay: 0.05
  layer_decay: 1
  loss: cross_entropy
  label_smoothing: 0.05
  mixup: 0
  balanced: false
  schedule: cosine
  batch_size: 16
  epochs: 6
  step_budget: 800
  patience: null
  turns: 1
  background: faded
  close_up: false
  measurements: true
  crop_size: false

slides:
  tile: null
  members: 5
  width: 16
  dilution: 30
  learning_rate: 1.0e-3
  weight_decay: 0.05
  batch_size: 16
  epochs: 40
  step_budget: 3000
