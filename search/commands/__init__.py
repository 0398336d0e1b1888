"""One module for each command of `search.arguments`, each with a `main(arguments)`."""
