# What `quick` changes for the slides pipeline. Marked cells are learned as in `screening`.
extends: screening.yaml
sensitivity: 0.95  # Of slides.
finder:
  estimates_scale: false  # A slides model keeps the scale of its training slides.
classifier:
  size: 112  # It is the tile encoder too, and a tile holds many cells.
