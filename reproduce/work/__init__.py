"""The functions that make a run's folder. Each is called with a `Job`, in a process of its own."""
