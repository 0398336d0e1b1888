"""What the commands and the `captune` package both call: a function for each, keywords for flags.

A search's libraries are imported only once it starts, so that all else works where Ray is missing.
"""
