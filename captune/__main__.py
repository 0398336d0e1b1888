"""`python -m captune`, which is the `captune` program."""

from search.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
