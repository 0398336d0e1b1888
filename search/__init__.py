"""The hyperparameter search: it takes a search space, and writes a run's folder."""

import os
import sys
import time

imported_at = time.monotonic()
"""When a command began. `python -m captune` imports torch between this and its `main`."""

# `python -m search.run` puts the current folder first on the import path, and a Ray job puts it on
# PYTHONPATH too. There a researcher's own models.py or data.py would hide captune's packages.
if sys.argv[:1] == ["-m"] and sys.path[0] == os.getcwd():  # noqa: PTH109
    _here = sys.path[0]
    if __path__[0] != f"{_here}{os.sep}search":
        sys.path.sort(key=lambda entry: entry == _here)  # It goes last.
