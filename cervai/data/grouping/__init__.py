"""The clues to who a sample came from. `cervai.data.groups` joins them."""
