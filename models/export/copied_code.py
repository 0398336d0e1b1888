"""Copying captune's own modules into an export, which then reads a photo by the very same code.

Only their imports are changed, so they may import no library that the export does not have.
"""

import re
from importlib.util import find_spec
from pathlib import Path

from data.io.files import write_text

_OUR_IMPORT = re.compile(r"^from ((?:data|models)(?:\.\w+)*\.(\w+)) import", re.MULTILINE)


def copy_module(source: Path, target: Path, package: Path) -> None:
    """Copy a module to `target`, and those of ours that it imports into the folder `package`."""
    package.mkdir(exist_ok=True)
    code = source.read_text(encoding="utf-8")
    write_text(target, _OUR_IMPORT.sub(rf"from {package.name}.\2 import", code))
    for module, name in _OUR_IMPORT.findall(code):
        if not (copy := package / f"{name}.py").exists():
            spec = find_spec(module)
            assert spec
            copy_module(Path(str(spec.origin)), copy, package)
