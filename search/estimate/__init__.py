"""How long a search will take on this machine, from a few timed steps."""
