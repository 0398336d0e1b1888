"""One module for each command of `search.cli`, each with a `main(arguments)`."""
