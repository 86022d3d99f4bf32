# The ablation of CASPNet: the transformer alone.
extends: paper_caspnet
classifier:
  neck: none
