"""Datasets of slides, each with one diagnosis: reading, checking and splitting them."""
