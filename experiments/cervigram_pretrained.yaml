# For the cervigram pipeline: a pretrained network on the photograph, in CervixNet's place.
classifier:
  backbones: [vit_small_patch14_dinov2.lvd142m]
  size: 168
  augmentation: full
  epochs: 8
