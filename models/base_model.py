"""The frozen vision-language model that a network adapts, of which a process holds one copy.

Nothing is read, and transformers is not imported, until weights or a tokenizer are asked for.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from data.errors import require_extra
from data.store.encoder import Encoder, LanguageModel

if TYPE_CHECKING:
    from data.encoders.vision_language import VisionLanguageModel

NEEDED_BY = "`architecture: pretrained`"


@dataclass(frozen=True)
class Base:
    """A base model, as a store's or a model's record of its encoder pins it.

    Two are equal if they are the same model, wherever its files lie.
    """

    identity: str
    encoder: Encoder = field(compare=False, repr=False)
    folder: Path | None = field(compare=False)
    """Where a model from a local folder may lie now."""

    @classmethod
    def of(cls, encoder: Encoder, folder: Path | None = None) -> "Base":
        origin = encoder.local_weights or encoder.pinned_name
        return cls(repr((origin, encoder.language_model, encoder.probe)), encoder, folder)

    @property
    def language(self) -> LanguageModel:
        assert self.encoder.language_model
        return self.encoder.language_model


_loaded: dict[tuple[Base, torch.dtype, torch.device], "VisionLanguageModel"] = {}


def shared_model(base: Base, dtype: torch.dtype, device: torch.device) -> "VisionLanguageModel":
    """The process's copy, with no vision tower, until a network needs another. Never change it."""
    if (key := (base, dtype, device)) not in _loaded:
        require_extra("hf", NEEDED_BY)
        from data.encoders.vision_language import load_pretrained

        _loaded.clear()  # First, so that memory never holds two that no network uses.
        loaded = load_pretrained(base.encoder, dtype, base.folder)
        loaded.free_vision_tower()
        loaded.model.to(device)
        _loaded[key] = loaded
    return _loaded[key]


@lru_cache(maxsize=1)
def shared_processor(base: Base) -> Any:
    """The model's processor in transformers, with its tokenizer and chat template."""
    require_extra("hf", NEEDED_BY)
    from data.encoders.vision_language import load_processing

    return load_processing(base.encoder, base.folder).processor
