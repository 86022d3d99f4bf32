"""Building a task from settings, and fitting it on one device or several."""
