"""From a table of samples to batches: the cache, augmentation, and the DataModules."""
