# The ablation of CASPNet: the transformer and CSP.
extends: paper_caspnet
classifier:
  neck: csp
