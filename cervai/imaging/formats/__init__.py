"""File formats. `opening` gives the scenes of a file in any of them."""
