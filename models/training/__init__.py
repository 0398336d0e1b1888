"""Training one configuration. Nothing is imported here, so `history` can be read without torch."""
