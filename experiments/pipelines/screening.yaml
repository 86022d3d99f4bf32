# What `quick` changes for the screening pipeline, which grades many cells a field.
classifier:
  turns: 2
