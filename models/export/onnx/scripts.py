"""The Python of an export: caption.py, and a package of the modules that it imports.

They are copies of `runtime/` and of what it takes from `data/`, so an export reads a photo by the
very code that captune does. Only their imports are changed.
"""

import re
from importlib.util import find_spec
from pathlib import Path

from data.io.files import write_text
from models.export.onnx import runtime

SCRIPT, PACKAGE = "caption.py", "captune_onnx"
REQUIREMENTS = ("numpy>=2", "onnxruntime>=1.32", "pillow>=11.3")
_OUR_IMPORT = re.compile(r"^from ((?:data|models)(?:\.\w+)*\.(\w+)) import", re.MULTILINE)


def write_scripts(folder: Path) -> None:
    (package := folder / PACKAGE).mkdir()
    _copy(Path(runtime.__file__), package / "__init__.py", package)
    _copy(Path(runtime.__file__).with_name(SCRIPT), folder / SCRIPT, package)
    write_text(folder / "requirements.txt", "\n".join(REQUIREMENTS) + "\n")


def _copy(source: Path, target: Path, package: Path) -> None:
    """Copy a module, and then those of ours that it imports."""
    code = source.read_text(encoding="utf-8")
    write_text(target, _OUR_IMPORT.sub(rf"from {PACKAGE}.\2 import", code))
    for module, name in _OUR_IMPORT.findall(code):
        if not (copy := package / f"{name}.py").exists():
            spec = find_spec(module)
            assert spec
            _copy(Path(str(spec.origin)), copy, package)
