"""Attention for a pretrained language model, in which an image's captions share one prefix.

The model is given all new tokens as a single row, so no work in its linear layers goes to padding.
Only attention groups them by image. Each image has one cache of keys and values: those of its
prefix, and then those of all its captions or beams, in the order in which they were read. A mask
says which of them a caption may see, so reordering beams moves the mask and leaves the cache.

    keys           prefix    a  a  dog cat
    caption 0      1 1 1 1   1  0  1   0      a dog
    caption 1      1 1 1 1   0  1  0   1      a cat

A state has `owners`, each caption's image; `visible`, that mask, [captions, keys]; and for each
layer N, `keysN` and `valuesN`: [images, heads, keys, head width].
"""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from models.network import State

# Dropping finished images copies all the caches, so it waits until this share of them can go.
_WORTH_DROPPING = 0.25


@dataclass
class SharedPrefixPass:
    """One pass through the model: where its tokens lie, and the state that its layers extend."""

    places: Tensor
    """[tokens]: the index of each in a flattened [images, slots]."""
    allowed: Tensor
    """[images, slots, keys]: what each may attend to, among the cached keys and the new ones."""
    state: State
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    @classmethod
    def over_prefixes(cls, sees: Tensor, images: int, owners: Tensor) -> "SharedPrefixPass":
        """The first pass, over each image's prefix, whose own mask is `sees`."""
        state = {"owners": owners, "visible": sees.new_ones(len(owners), len(sees))}
        places = torch.arange(images * len(sees), device=sees.device)
        return cls(places, sees.expand(images, -1, -1), state)

    @classmethod
    def over_captions(cls, rows: Tensor, state: State) -> "SharedPrefixPass":
        """A pass over further tokens. `rows` has each one's caption, earlier tokens first."""
        owners, visible, images = state["owners"], state["visible"], len(state["keys0"])
        image_of = owners[rows]  # [tokens]
        is_in = nn.functional.one_hot(image_of, images)  # [tokens, images]
        ranks = is_in.cumsum(0).gather(1, image_of[:, None])[:, 0] - 1
        slots = int(ranks.max()) + 1
        places = image_of * slots + ranks
        # [images, slots]: the caption in each slot. Padding has -1, and attends to other padding.
        caption_in = rows.new_full([images * slots], -1).index_copy(0, places, rows).view(-1, slots)
        among_new = (caption_in[:, :, None] == caption_in[:, None, :]).tril()
        is_own = caption_in[owners] == torch.arange(len(owners), device=rows.device)[:, None]
        extended = state | {"visible": torch.cat([visible, is_own], dim=1)}
        return cls(places, torch.cat([visible[caption_in], among_new], dim=2), extended)

    def by_image(self, tokens: Tensor) -> Tensor:
        """From [1, heads, tokens, width] to [images, heads, slots, width]."""
        (images, slots, _), flat = self.allowed.shape, tokens[0].transpose(0, 1)
        padded = flat.new_zeros(images * slots, *flat.shape[1:])
        padded.index_copy_(0, self.places, flat)
        return padded.view(images, slots, *flat.shape[1:]).transpose(1, 2)

    def cached(self, name: str, tokens: Tensor) -> Tensor:
        """Add keys or values to the cache with that name. Returns all of it."""
        new = self.by_image(tokens)
        self.state[name] = torch.cat([self.state[name], new], dim=2) if name in self.state else new
        return self.state[name]

    def mask(self, window: int | None, groups: int) -> Tensor:
        """[images, 1, groups * slots, keys]. With a sliding `window`, only the latest keys show."""
        if window not in self._masks:
            allowed = self.allowed
            if window and window < allowed.shape[2]:
                allowed = allowed & (allowed.flip(2).cumsum(2).flip(2) <= window)
            self._masks[window] = allowed.repeat(1, groups, 1).unsqueeze(1)
        return self._masks[window]


def shared_prefix_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    shared_prefix: SharedPrefixPass,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    """An attention function for transformers' `AttentionInterface`: [1, tokens, heads, width]."""
    keys = shared_prefix.cached(f"keys{module.layer_idx}", key)
    values = shared_prefix.cached(f"values{module.layer_idx}", value)
    queries = shared_prefix.by_image(query)
    images, heads, slots, width = queries.shape
    # Heads that share their keys count as further queries, which every fused kernel can take.
    queries = queries.reshape(images, keys.shape[1], -1, width)
    mask = shared_prefix.mask(sliding_window, heads // keys.shape[1])
    if softcap:  # No kernel of torch's caps the scores, as Gemma 2 does.
        scores = torch.tanh(queries @ keys.mT * (scaling or width**-0.5) / softcap) * softcap
        weights = scores.masked_fill(~mask, -math.inf).softmax(-1, dtype=torch.float32)
        mixed = nn.functional.dropout(weights.to(values.dtype), dropout) @ values
    else:
        attend = nn.functional.scaled_dot_product_attention
        mixed = attend(queries, keys, values, mask, dropout, scale=scaling)
    mixed = mixed.reshape(images, heads, slots, -1).transpose(1, 2).flatten(0, 1)
    return mixed.index_select(0, shared_prefix.places).unsqueeze(0), None


def reorder_captions(state: State, rows: Tensor) -> State:
    """The state of the captions at `rows`. Tensors other than the two by caption are by image."""
    by_caption = {name: state[name].index_select(0, rows) for name in ("owners", "visible")}
    images, owners = by_caption["owners"].unique(return_inverse=True)
    if len(images) > (1 - _WORTH_DROPPING) * len(state["keys0"]):
        return state | by_caption
    kept = {name: state[name].index_select(0, images) for name in state if name not in by_caption}
    return kept | by_caption | {"owners": owners}
