"""Captions and image features in, one Arrow store out."""
