"""`make reproduce`: the papers' claims, tested on public data."""
