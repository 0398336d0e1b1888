"""`export`: a trained model, in a form that runs without captune."""

from pathlib import Path

from data.errors import InputError, require_extra
from data.io.ownership import Output
from data.io.publishing import check_output, publishing
from models.architectures import look_for_architectures_in
from models.saved.fetching import fetch_model
from models.saved.folder import read_description
from models.saved.model import model_folder
from search.api.arguments import ExportFormat, File
from search.api.run import Run, RunGiven
from search.record.outputs import README
from search.record.state import is_pretrained
from search.report.model_card import write_card_of_export

_EXPORT = Output("model export", (README,), lambda folder: {})
_EXTRAS = {"onnx": "onnx", "peft": "hf"}


def export(model: RunGiven, *, format: ExportFormat, out: File, trust_code: bool = False) -> Path:
    """Write the model of a run, a training or a model's folder to `out`, and return that path.

    `onnx` is for a decoder that was trained from scratch, and `peft` for a pretrained one. The
    export is checked against the model, and `out` gets all of it or nothing.
    """
    folder, out = model_folder(fetch_model(model)), Path(out)
    _require_format(folder, format)
    require_extra(_EXTRAS[format], f"--format {format}")
    check_output(out, _EXPORT)
    for place in model.import_folders if isinstance(model, Run) else ():
        look_for_architectures_in(place)
    with publishing(out, _EXPORT, check=True) as draft:
        how_to_load = _write(folder, draft, format, trust_code)
        write_card_of_export(folder, draft, how_to_load, library=format)
    return out


def _require_format(folder: Path, format: ExportFormat) -> None:
    is_adapter = is_pretrained(read_description(folder).parameters)
    if is_adapter and format == "onnx":
        raise InputError(
            f"{folder} is an adapter of a pretrained model, which captune does not convert to "
            "ONNX. Export it with --format peft."
        )
    if not is_adapter and format == "peft":
        raise InputError(
            f"{folder} was trained from scratch, so it has no adapter for peft. "
            "Export it with --format onnx."
        )


def _write(folder: Path, draft: Path, format: ExportFormat, trust_code: bool) -> str:
    """Write and check the export, and return how to load it. Each writer imports its extra."""
    if format == "peft":
        from models.export.peft import write_peft

        return write_peft(folder, draft)
    from models.export.onnx.folder import write_onnx

    return write_onnx(folder, draft, trust_code=trust_code)
