"""A run's folder and its formats. It needs no torch, so reading a run is quick."""
