# CASPNet on a small pretrained trunk. Any timm vision transformer can take its place.
classifier:
  neck: csp_sppf
  head: mlp
