"""Writing an ONNX folder: its graphs, its settings, its vocabulary and its Python."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch

from data.errors import InputError
from data.io.files import write_json
from data.prepare.demo import DEMO
from data.store.encoder import Encoder
from data.store.tokenizer import is_character
from data.store.vocabulary import Tokenizer
from models.decoding import decode
from models.export.onnx import check
from models.export.onnx.decoder import write_decoder
from models.export.onnx.runtime.features import Inputs
from models.export.onnx.runtime.model import SETTINGS, VOCABULARY
from models.export.onnx.scripts import PACKAGE, write_scripts
from models.global_state import running_network
from models.network import Network
from models.saved.encoder import load_as_recorded
from models.saved.folder import read_description, read_network

if TYPE_CHECKING:
    from data.encoders import PhotoEncoder

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_NOT_IN_BFLOAT16 = (
    "The export's encoder computes in float32, so some of its captions will differ from those that "
    "captune writes where it has bfloat16."
)
_HOW_TO_LOAD = """\
This folder needs Python 3.11 or later, and neither torch nor captune.{note}

```sh
pip install -r requirements.txt
python caption.py {arguments}
```

It prints a line for each input: its name, a tab and its caption. From Python, in this folder:

```python
{imports}from {package}.model import Model

print(Model(".").{call})
```
"""


def write_onnx(model: Path, folder: Path, *, trust_code: bool = False) -> str:
    """Export the saved `model` into an empty `folder`, and check it. Returns how to load it."""
    about = read_description(model)
    folder = folder.absolute()  # A custom architecture may run in another current folder.
    network, vocabulary = read_network(model, about, trust_code, device="cpu")
    inputs = _inputs_of(network, about.encoder)
    reads_photos = _reads_photos(about.encoder, inputs)
    has_weights = reads_photos and about.encoder.name != DEMO
    encoder = _open_encoder(model, about.encoder, inputs.columns) if has_weights else None
    vectors, grid = check.made_up_features(inputs)
    example = check.as_tensors(inputs.read(vectors[0], grid.patches[0] if grid else None), inputs)
    architecture = network.spec.parameters.architecture
    with running_network(architecture, about.seed):
        write_decoder(network, example, folder)
    settings = {
        "format_version": _FORMAT_VERSION,
        "encoder": _write_encoder(encoder, folder) if encoder else DEMO if reads_photos else None,
        "inputs": asdict(inputs),
        "decoding": about.decoding.model_dump(),
        "seed": about.seed,
    }
    write_json(folder / SETTINGS, settings)
    _write_vocabulary(vocabulary, folder)
    write_scripts(folder)
    with running_network(architecture, about.seed):
        exported = check.check_decoder(folder, network, inputs, about.decoding.max_length)
        captions = decode(network, vectors, about.decoding, about.seed, grid)
    if encoder:
        check.check_encoder(exported, encoder, inputs)
    check.check_captions(folder, inputs, [vocabulary.text(vocabulary.decode(c)) for c in captions])
    return _how_to_load(inputs, about.encoder, reads_photos=reads_photos)


def _inputs_of(network: Network, encoder: Encoder) -> Inputs:
    needs_grid = network.spec.grid is not None
    grid = encoder.grid if needs_grid or encoder.is_averaged else None
    shape = grid.model_dump(exclude={"view"}) if grid else {}
    return Inputs(encoder.feature_size, needs_grid, **shape)


def _reads_photos(encoder: Encoder, inputs: Inputs) -> bool:
    """Whether the export can have the encoder. If not, the user is told why."""
    is_known = encoder.name == DEMO or encoder.preprocessing is not None
    if encoder.language_model:
        why = "are the image tokens of a vision-language model"
    elif not is_known or (inputs.columns or 0) ** 2 != inputs.patches:  # Its own map is square.
        why = "were made elsewhere"
    else:
        return True
    log.info("The model's features %s, so its export takes features, and no photos.", why)
    return False


def _open_encoder(model: Path, recorded: Encoder, side: int | None) -> "PhotoEncoder":
    """The model's encoder, in float32 and on the CPU."""
    if recorded.precision == "bfloat16":
        log.info(_NOT_IN_BFLOAT16)
    in_float32 = recorded.model_copy(update={"precision": "float32"})
    try:
        encoder = cast("PhotoEncoder", load_as_recorded(model, in_float32, "cpu", side))
    except InputError as error:
        raise InputError(f"The model's encoder cannot be exported: {error}") from error
    encoder.device = torch.device("cpu")
    encoder.backbone.network.cpu()
    return encoder


def _write_encoder(encoder: "PhotoEncoder", folder: Path) -> dict[str, object]:
    """Write its graph, and return the settings of its preprocessing."""
    from models.export.onnx.encoder import write_encoder  # timm takes seconds to import.

    return asdict(write_encoder(encoder, folder))


def _write_vocabulary(vocabulary: Tokenizer, folder: Path) -> None:
    """The tokens by number, and where something else than a space stands between two."""
    content = {
        "tokens": vocabulary.tokens,
        "apostrophes": sorted(vocabulary.apostrophes),
        "unspaced": list(filter(is_character, vocabulary.words)),
    }
    write_json(folder / VOCABULARY, content)


def _how_to_load(inputs: Inputs, encoder: Encoder, *, reads_photos: bool) -> str:
    """The Markdown of that section of the model card."""
    imports, arguments, call = "", "photo.jpg", 'caption("photo.jpg")'
    note = " HEIC photos also need `pip install pi-heif`."
    if encoder.precision == "bfloat16":
        note += f" {_NOT_IN_BFLOAT16}"
    if not reads_photos:
        note = " It has no encoder, so give it features like those that it was trained on."
        imports, arguments = "import numpy as np\n", "--features features.npy"
        call = 'caption_features(np.load("features.npy"))'
        if inputs.needs_grid and not inputs.is_averaged:
            note += " They are two arrays: the vectors as `features`, and the patches as `grid`."
            arguments, call = (
                "--features features.npz",
                'caption_features(**np.load("features.npz"))',
            )
    parts = {"note": note, "imports": imports, "arguments": arguments, "call": call}
    return _HOW_TO_LOAD.format(package=PACKAGE, **parts)
