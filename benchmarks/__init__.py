"""Speed and memory, measured against what a user could write alone."""
