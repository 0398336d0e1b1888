"""Vision models from Hugging Face, through the optional `transformers`. None may run own code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from data.encoders.backbone import Backbone, Preprocessing
from data.errors import InputError


class _Pooled(nn.Module):
    def __init__(self, model: nn.Module, has_pooler: bool) -> None:
        super().__init__()
        self.model, self._has_pooler = model, has_pooler

    def forward(self, pixels: Tensor) -> Any:
        outputs = self.model(pixel_values=pixels)
        pooled = outputs.get("pooler_output") if self._has_pooler else None
        return outputs.last_hidden_state[:, 0] if pooled is None else pooled


def from_hugging_face(name: str, weights: Path | None, recorded: Preprocessing) -> Backbone:
    if weights is not None:
        raise InputError("For local Hugging Face weights, give their folder as --encoder ./FOLDER.")
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"{name} needs captune's `hf` extra. Add it with `pip install transformers`."
        ) from error
    library: Any = transformers
    try:
        with _quietly(library.logging):
            processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model, loading = library.AutoModel.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
    except Exception as error:  # The hub, the disk and transformers raise different kinds.
        raise InputError(
            f"{name} cannot be loaded as a Hugging Face vision model "
            f"({' '.join(str(error).split())[:160]}). Check the name and the network."
        ) from error
    processor = type(processor).from_dict(recorded) if recorded else processor
    # A classifier's checkpoint has no pooler weights, so transformers would use random ones.
    has_pooler = not any("pooler" in key for key in loading["missing_keys"])
    return Backbone(
        _Pooled(getattr(model, "vision_model", model).float(), has_pooler),
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0],
        json.loads(processor.to_json_string()),
        classifier=(),
    )


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """These are settings of the whole program, which may be a user's own."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
