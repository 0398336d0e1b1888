"""The code that travels with a run: captune, and the user's architectures and metric."""

import shutil
from pathlib import Path

import search
from models.plugins import CAPTUNES_MODULES, code_files
from search.scheduler import portfolio
from search.space import Space


def write_bundle(space: Space | None, folder: Path) -> Path:
    """Copy that code into `folder`, as it is to lie on a worker's import path."""
    root = Path(search.__file__).parent.parent
    folder.mkdir(parents=True)
    files = code_files(root / name for name in CAPTUNES_MODULES)
    files[portfolio.FILE.relative_to(root)] = portfolio.FILE
    files |= space.custom_files if space else {}
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    return folder
