"""One training, from its order to its events. It knows no Ray."""
