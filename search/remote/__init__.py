"""A laptop's side of a run on a cluster."""
