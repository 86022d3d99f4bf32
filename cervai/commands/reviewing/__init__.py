"""The files that carry what people decided."""
