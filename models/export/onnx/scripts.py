"""The Python of an export: caption.py, and a package of the modules that it imports."""

from pathlib import Path

from data.io.files import write_text
from models.export.copied_code import copy_module
from models.export.onnx import runtime

SCRIPT, PACKAGE = "caption.py", "captune_onnx"
REQUIREMENTS = ("numpy>=2", "onnxruntime>=1.32", "pillow>=11.3")


def write_scripts(folder: Path) -> None:
    package = folder / PACKAGE
    copy_module(Path(runtime.__file__), package / "__init__.py", package)
    copy_module(Path(runtime.__file__).with_name(SCRIPT), folder / SCRIPT, package)
    write_text(folder / "requirements.txt", "\n".join(REQUIREMENTS) + "\n")
