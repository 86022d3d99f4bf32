# The sizes and settings of "Deep learning-based automatic segmentation and classification for
# cervical cancer detection using an improved U-Net and ensemble methods", with its feature
# ensemble. It needs a GPU. docs/papers.md says which values are our reading.
gan:
  size: 96
  width: 64
  discriminator_width: 64
  per_class: true
  reconstruction: 0
  learning_rate: 2.0e-4
  batch_size: 32
  epochs: 2000
  step_budget: 10000
  amount: 7
  truncation: 1

segmenter:
  architecture: improved_unet
  width: 32
  size: 224
  augmentation: colour
  loss: jaccard
  learning_rate: 3.0e-3
  weight_decay: 0
  schedule: constant
  batch_size: 18
  epochs: 100
  step_budget: null
  patience: 10
  turns: 1

classifier:
  backbones:
    - resnetv2_50.a1h_in1k
    - vgg19.tv_in1k
    - vgg16.tv_in1k
    - legacy_xception.tf_in1k
    - densenet121.ra_in1k
    - efficientnet_b2.ra_in1k
    - mobilenetv2_100.ra_in1k
    - inception_v3.tv_in1k
  ensemble: concat
  frozen: true
  depth: null
  tuned_blocks: null
  size: 224
  pooling: mean
  augmentation: none
  learning_rate: 1.0e-3
  weight_decay: 0
  label_smoothing: 0
  schedule: constant
  batch_size: 32
  epochs: 100
  step_budget: null
  patience: 10
  turns: 1
  background: blank
  measurements: false
