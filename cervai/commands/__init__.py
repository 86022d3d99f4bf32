"""One file for each thing that a user can ask for. The command line and Python share them."""
