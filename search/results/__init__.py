"""Measuring the winner, once the journal has chosen it."""
