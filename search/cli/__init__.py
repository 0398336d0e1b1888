"""The command line: flags in, words out."""

from search.cli.main import main

__all__ = ["main"]
