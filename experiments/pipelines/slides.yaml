# What `quick` changes for the slides pipeline, whose tiles hold many cells each.
classifier:
  size: 112
  turns: 4
