# The ablation of CASPNet: CSP and SPPF on the embedded patches, with no attention.
extends: paper_caspnet
classifier:
  depth: 0
