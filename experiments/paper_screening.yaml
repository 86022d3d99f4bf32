# "Automated Cervical Cancer Screening Using Single-Cell Segmentation and Deep Learning":
# cervai pipeline screening --config paper_screening, on CRIC or Mendeley LBC.
test_share: 0.2
val_share: 0.2
finder:
  method: thresholds
classifier:
  backbones: [resnet50.a1_in1k]
  size: 48
  pooling: mean
  augmentation: none
  learning_rate: 1.0e-5
  weight_decay: 0
  label_smoothing: 0
  schedule: constant
  batch_size: 512
  epochs: 100
  step_budget: null
  layer_decay: 1
  turns: 1
