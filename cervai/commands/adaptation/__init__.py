"""The steps of `cervai adapt`."""
