"""One module for each command of `search.cli.arguments`, each with a `main(arguments)`."""
