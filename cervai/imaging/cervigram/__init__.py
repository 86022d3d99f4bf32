"""CervixNet's filters."""
