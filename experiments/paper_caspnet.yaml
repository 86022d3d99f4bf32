# CASPNet as in "Cervical cancer classification using a novel hybrid approach". It needs a GPU.
seed: 1337
test_share: 0.1
val_share: 0.1
classifier:
  backbones: [vit_base_patch16_224]
  pretrained: false
  depth: null
  tuned_blocks: null
  neck: csp_sppf
  head: mlp
  size: 224
  pooling: mean
  learning_rate: 1.0e-3
  weight_decay: 0.05
  label_smoothing: 0
  schedule: one_cycle
  batch_size: 128
  epochs: 450
  step_budget: null
  turns: 1
  measurements: false
