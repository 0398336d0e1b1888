"""`Network`, which is what training and decoding ask of an architecture, and its inputs.

Captions of different lengths are *packed* side by side, with no padding. A *position* is one word
of one caption, so a tensor over all the words of a batch is [positions, ...].
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from data.store.grid import Grid, GridShape
from data.store.reader import Features
from data.store.vocabulary import Tokenizer
from models.base_model import Base
from models.preset_weights import keeping
from models.settings import Parameters

State = dict[str, Tensor]
"""What a network remembers about its captions. By default each tensor has a row per caption."""

GridUse = Literal["none", "optional", "required"]


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to build a network."""

    parameters: Parameters
    """The whole configuration: the trainer's parameters, and the architecture's options."""
    feature_size: int
    vocabulary_size: int
    grid: GridShape | None = None
    """Set if the network is to be given patch features."""
    base: Base | None = None
    """Set if the network adapts the pretrained model that made the features."""

    @property
    def options(self) -> Any:
        """The configuration as an instance of the architecture's `Options`, and of its bases'."""
        return self.parameters


@dataclass(frozen=True)
class Images:
    """A batch of images as a network gets them: each once, however many captions it has."""

    vectors: Tensor
    """[images, width]"""
    patches: Tensor | None
    """[images, patches, width], if the network's `spec.grid` is set."""
    present: Tensor | None
    """[images, patches]: False where regions are padded. None if none are."""
    owners: Tensor
    """[captions]: the image that each belongs to."""
    most_captions: int
    """The largest number of captions that any one image has."""

    @classmethod
    def of(
        cls,
        vectors: Features | Tensor,
        grid: Grid | None,
        device: torch.device,
        owners: NDArray[np.intp] | None = None,
    ) -> "Images":
        """Send features to `device`. Without `owners`, each image has one caption."""
        owners = np.arange(len(vectors)) if owners is None else owners
        patches = present = None
        if grid is not None:
            patches = send(grid.patches, device).float()
            if grid.counts is not None:
                present = send(np.arange(patches.shape[1]) < grid.counts[:, None], device)
        vectors = vectors if isinstance(vectors, Tensor) else send(vectors, device)
        most = int(np.bincount(owners).max())
        return cls(vectors.float(), patches, present, send(owners, device), most)


@dataclass(frozen=True)
class Packing:
    """The layout of torch's packed sequences: all first steps, then all second steps, and so on.

    Captions are ordered longest first, so those still going at a step are always the first rows.
    For captions of 3, 2 and 1 words, `rows` is [0, 1, 2, 0, 1, 0] and `step_sizes` is [3, 2, 1].
    """

    rows: Tensor
    """[positions]: the caption that each belongs to."""
    step_sizes: list[int]
    """How many captions are still going at each step."""

    @property
    def steps(self) -> Tensor:
        """[positions]: the step that each belongs to."""
        return (self.rows == 0).cumsum(0) - 1

    def spread(self, per_caption: Tensor) -> Tensor:
        """Repeat each caption's row at its positions: from [captions, ...] to [positions, ...]."""
        if len(self.step_sizes) == 1:
            return per_caption
        # Not plain indexing, whose backward pass is not deterministic across threads.
        return per_caption.index_select(0, self.rows)

    def last(self, per_position: Tensor) -> Tensor:
        """Pick each caption's row at its last step: from [positions, ...] to [captions, ...]."""
        if len(self.step_sizes) == 1:
            return per_position
        positions: list[int] = []
        end = len(self.rows)
        for size in reversed(self.step_sizes):
            positions += range(end - size + len(positions), end)
            end -= size
        return per_position.index_select(0, self.rows.new_tensor(positions))


@dataclass(frozen=True)
class Words(Packing):
    """The words that a network is to read: whole captions in training, one each in decoding."""

    ids: Tensor
    """[positions]: token numbers."""

    @classmethod
    def one_each(cls, ids: Tensor) -> "Words":
        return cls(torch.arange(len(ids), device=ids.device), [len(ids)], ids)


class Network(nn.Module, ABC):
    """Any model that gives the next word's scores from an image and the words so far.

    A subclass defines `look` and `logits`, and may declare `class Options(captune.Options)`. Its
    `__init__` only builds shapes, since it also runs to size a model and to load a trained one.
    """

    unused_parameters: ClassVar[frozenset[str]] = frozenset()
    """Inherited parameters with no effect on this architecture. A search does not vary them."""
    sees_grid: ClassVar[bool] = False
    """Whether `look` and `loss` take `Images`, with their patches, in place of a tensor."""
    has_base: ClassVar[bool] = False
    """Whether it runs a frozen base model, which is large, and no part of its `state_dict`."""

    feature_mean: Tensor | None
    """Set this buffer to zeros, and the trainer fills it with the training features' mean."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("feature_mean", None)
        self.preset_masks: dict[str, Tensor] = {}
        """The elements of each weight that a custom `__init__` has set. The trainer finds them."""

    @classmethod
    def grid_use(cls, parameters: Parameters) -> GridUse:
        """Whether it needs patches. Override it in a class that `sees_grid` but can do without."""
        return "required" if cls.sees_grid else "none"

    def load_base(self) -> None:
        """Load the base model onto the network's device, if it has one."""

    def passes_needed(self, images: int, positions: int, *, with_gradients: bool) -> int:
        """Into how many parts a batch of that size must be cut to fit in memory."""
        return 1

    def as_features(self, images: Images) -> Images | Tensor:
        """The images as `look` and `loss` take them."""
        return images if self.sees_grid else images.vectors.index_select(0, images.owners)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimizer, in torch's form. The trainer sets every group's learning rate."""
        return [{"params": list(self.parameters())}]

    def fill_weights(self, tokens: Sequence[str]) -> None:
        """Set the weights that a new training starts from. By default they stay as torch made them.

        `tokens` has the text of each token number, for looking up pretrained embeddings. torch's
        global generator is seeded.
        """

    def _keeping_preset_weights(self) -> AbstractContextManager[None]:
        """For `fill_weights`: what a subclass's `__init__` has set is the same after the block."""
        return keeping(self, self.preset_masks)

    @abstractmethod
    def look(self, features: Any) -> State:
        """The state before the start token, from a tensor of [captions, width], or `Images`."""

    @abstractmethod
    def logits(self, words: Words, state: State) -> tuple[Tensor, State]:
        """Scores for the word after each of `words`, and the state after each caption's last.

        The scores are [positions, vocabulary], in a new tensor that the decoder may overwrite.
        `words` are whole captions or one word of each. The returned state is used only in the
        latter case.
        """

    def loss(self, features: Any, words: Words, targets: Tensor) -> Tensor:
        """The cross-entropy of the word that follows each of `words`, summed."""
        logits, _ = self.logits(words, self.look(features))
        return nn.functional.cross_entropy(logits, targets, reduction="sum")

    def patch_weights(self, words: Words, state: State) -> Tensor | None:
        """Each patch's weight in the word after each of `words`: [positions, patches]."""
        return None

    def reorder_state(self, state: State, rows: Tensor) -> State:
        """The state of the captions at `rows`, where a beam search may repeat or drop any.

        Override it to keep a large tensor once for each image, with only an index for each beam.
        """
        return {name: tensor.index_select(0, rows) for name, tensor in state.items()}

    @property
    def activations_per_word(self) -> int:
        """About how many numbers a training step holds for each word, for sharing out a GPU."""
        return 2 * self.spec.vocabulary_size  # the logits and their gradients

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def subword_tokenizer(self) -> Tokenizer | None:
        """Its tokenizer, if its tokens are pieces of words, since decoding must count words."""
        return None

    @property
    def parameter_count(self) -> int:
        """All that it captions with, a base model's too."""
        return self.trained_count + (self.spec.base.language.parameters if self.spec.base else 0)

    @property
    def trained_count(self) -> int:
        """The parameters that are its own, and so in its checkpoints."""
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def frozen_bytes(self) -> int:
        """The memory of its base model, of which a process holds one copy for all its networks."""
        return 0


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """A copy on the device. From pinned memory, the host does not wait for a GPU to take it."""
    tensor = torch.from_numpy(array.copy())
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
