"""The slides pipeline, which learns from one diagnosis a slide."""
