"""The parts of `cervai compare`."""
