"""The kinds of pipeline, their stages, and the run folder."""
