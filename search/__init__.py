"""A search space in, a run folder out."""

import os
import sys

# `python -m search.run` puts the current folder first on the import path, where a researcher's
# own models.py or data.py would hide captune's packages. Move it to the end.
if sys.argv[:1] == ["-m"] and sys.path[0] == os.getcwd():  # noqa: PTH109
    _here = sys.path.pop(0)
    sys.path.insert(0 if __path__[0] == f"{_here}{os.sep}search" else len(sys.path), _here)
