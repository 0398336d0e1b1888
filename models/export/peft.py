"""Writing an adapter as peft saves it, with the Python that captions a photo from it."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import get_peft_model_state_dict
from PIL import Image
from safetensors.torch import save_file

from data.encoders.backbone import synthetic_photos
from data.encoders.hugging_face import loading
from data.encoders.vision_language import VisionLanguageModel, attention_for
from data.errors import CaptuneError
from data.io import photos
from data.io.files import write_json
from data.store.base_model import base_files
from data.store.tokenizer import PATTERNS
from models.architectures.pretrained import Pretrained
from models.base_model import shared_model
from models.decoding import decode
from models.export import peft_decoding
from models.export.copied_code import copy_module
from models.global_state import running_network
from models.saved.encoder import load_encoder
from models.saved.encoder_files import copy_model_files, find_encoder_weights
from models.saved.folder import Description, read_description, read_network

_WEIGHTS, _BASE = "adapter_model.safetensors", "base"
_MODULE, _PACKAGE = "captune_decoding", "captune_images"

_IMPORTS = f"""\
import sys

sys.path.insert(0, ".")  # for the next two imports

from {_MODULE} import write_caption
from {_PACKAGE}.photos import tidied
"""
_LOADING = """\
from peft import PeftModel
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

name, revision = {name!r}, {revision!r}
processor = AutoProcessor.from_pretrained(name, revision=revision)
base = AutoModelForImageTextToText.from_pretrained(
    name,
    revision=revision,
    dtype="float32",
    # These three keep config.json from choosing a kernel on the hub.
    config=AutoConfig.from_pretrained(name, revision=revision),
    attn_implementation={attention!r},
    experts_implementation=None,
)
model = PeftModel.from_pretrained(base, {folder!r})
"""
_WITH_A_TEMPLATE = """\
content = [{{"type": "image", "image": photo}}, {{"type": "text", "text": prompt}}]
inputs = processor.apply_chat_template(
    [{{"role": "user", "content": content}}],
    add_generation_prompt=True,
    tokenize=True,
    return_dict=True,
    return_tensors="pt",
    processor_kwargs={options!r},
)
"""
_WITHOUT_ONE = """\
text = processor.image_token + prompt
inputs = processor(images=photo, text=text, return_tensors="pt", **{options!r})
inputs.pop("labels", None)
"""
_HOW_TO_LOAD = """\
This needs `pip install peft torchvision 'transformers>=5.27'`, and not captune. In this folder:

```python
{code}
```

{notes}
"""


def write_peft(model: Path, folder: Path) -> str:
    """Export the saved `model` into an empty `folder`, and check it. Returns how to load it."""
    about = read_description(model)
    network, _ = read_network(model, _in_float32(about), trust_code=False, device="cpu")
    assert isinstance(network, Pretrained)
    assert network.spec.base
    base = shared_model(network.spec.base, torch.float32, network.device)
    encoder = about.encoder
    if encoder.local_folder:  # Nobody else could get it, and the README may name no path.
        copy_model_files(base_files(encoder, find_encoder_weights(model, encoder)), folder / _BASE)
    kind = type(base.model)
    replace(
        network.lora_config,
        base_model_name_or_path=_BASE if encoder.local_folder else encoder.name,
        revision=encoder.revision,
        inference_mode=True,
        auto_mapping={"base_model_class": kind.__name__, "parent_library": kind.__module__},
    ).save_pretrained(str(folder))
    save_file(network.adapter_state(), folder / _WEIGHTS, {"format": "pt"})
    shutil.copyfile(peft_decoding.__file__, folder / f"{_MODULE}.py")
    copy_module(Path(photos.__file__), folder / _PACKAGE / "photos.py", folder / _PACKAGE)
    subwords = network.subword_tokenizer
    ids = {"end_token_id": subwords.end_token_id, "banned_token_ids": subwords.banned_token_ids}
    write_json(folder / peft_decoding.SETTINGS, about.decoding.model_dump() | PATTERNS | ids)
    _check(model, folder.absolute(), about, network, base)
    code = _IMPORTS + _loading(about, base, Path()) + "\n" + _inputs(network, base, "photo.jpg")
    code += "print(write_caption(model, processor, inputs))"
    return _HOW_TO_LOAD.format(code=code, notes=_notes(about))


def _in_float32(about: Description) -> Description:
    """The model as the export runs it, whatever its training and its store's encoding used."""
    encoder = about.encoder.model_copy(update={"precision": "float32"})
    parameters = about.parameters | {"precision": "float32"}
    return about.model_copy(update={"encoder": encoder, "parameters": parameters})


def _loading(about: Description, base: VisionLanguageModel, folder: Path) -> str:
    """The Python that sets `processor` and `model`."""
    return _LOADING.format(
        name=str(folder / _BASE) if about.encoder.local_folder else about.encoder.name,
        revision=about.encoder.revision,
        attention=attention_for(base.model.config),
        folder=str(folder),
    )


def _inputs(network: Pretrained, base: VisionLanguageModel, photo: str) -> str:
    """The Python that sets `inputs`, as `Processing.inputs` gives them."""
    side, has_template = base.processing.square, base.processor.chat_template
    squeezed = f".resize(({side}, {side}))" if side else ""
    # With its backticks escaped, no prompt can end the README's block of code.
    prompt = repr(network.prompt).replace("`", r"\x60")
    processing = _WITH_A_TEMPLATE if has_template else _WITHOUT_ONE
    lines = f"photo = tidied(Image.open({photo!r})){squeezed}\nprompt = {prompt}\n"
    return lines + processing.format(options=base.processing.options)


def _notes(about: Description) -> str:
    notes = [
        f"`write_caption` decodes as captune does: {about.decoding}, where a token is a word. "
        "`model.generate(**inputs)` works too, but its limits count pieces of words and its beam "
        "search is another, so its captions can differ.",
        "`tidied` makes a turned, transparent or 16-bit photo upright and RGB, as captune does.",
    ]
    if about.decoding.temperature > 0:
        notes.append(
            "It samples with torch's random numbers, so it gives other samples than captune."
        )
    if "bfloat16" in (about.parameters.get("precision"), about.encoder.precision):
        notes.append(
            "This runs in float32, and captune used bfloat16 where it could. Where two words are "
            "almost equally likely, the caption can take another turn."
        )
    if about.encoder.local_folder:
        notes.append(f"`{_BASE}/` is a copy of the base model, which came from a local folder.")
    return " ".join(notes)


def _check(
    model: Path, folder: Path, about: Description, network: Pretrained, base: VisionLanguageModel
) -> None:
    """Run the README's Python, which must load the whole adapter and give the model's caption.

    Stored image tokens are rounded, which may tip a near tie. So a second photo gets a chance.
    """
    how = about.decoding.model_copy(update={"temperature": 0.0})
    encode = load_encoder(model, _in_float32(about).encoder, "cpu", needs_grid=True)
    names: dict[str, Any] = {"tidied": photos.tidied}

    def gives_our_caption(photo: Image.Image, path: Path) -> bool:
        photo.save(path)
        features, grid = encode([photo])
        tokenizer = network.subword_tokenizer
        ours = tokenizer.text(tokenizer.decode(decode(network, features, how, grid=grid)[0]))
        exec(_inputs(network, base, str(path)), names)
        given = names["model"], names["processor"], names["inputs"], str(folder)
        return peft_decoding.write_caption(*given, temperature=0) == ours

    with running_network("pretrained", about.seed), tempfile.TemporaryDirectory() as scratch:
        with loading(str(about.encoder.name), about.encoder.revision):
            exec(_loading(about, base, folder), names)
        loaded = get_peft_model_state_dict(names["model"], save_embedding_layers=False)
        ours = network.adapter_state()
        is_whole = loaded.keys() == ours.keys() and all(
            torch.equal(loaded[n], ours[n]) for n in ours
        )
        made_up, path = synthetic_photos(), Path(scratch, "photo.png")
        if not (is_whole and any(gives_our_caption(photo, path) for photo in made_up)):
            raise CaptuneError(
                f"With transformers {transformers.__version__} and peft, the adapter writes other "
                "captions than the model, so it was not exported. Use the versions that captune's "
                "constraints.txt names."
            )
