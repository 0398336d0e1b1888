"""Attention of packed words to their images and to earlier words, and a transformer's layer.

All of it is scaled dot-product attention (Vaswani 2017): softmax(Q K^T / sqrt(d)) V.

An image's keys and values exist once, however many captions or beams it has. For that, each image
has a few *slots*, each of its captions takes one, and the words are padded to [images, slots,
steps]. All the words of an image then attend to it in one product.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from models.network import Images, Packing, State

# In a state, tensors whose names begin like this have a row for each image, not for each caption.
_PER_IMAGE = "image_"
_SINUSOID_BASE = 1000  # Vaswani 2017 has 10,000, for far longer texts than captions.


def assign_slots(images: Images) -> State:
    """The part of a state that ties captions to their images."""
    state = _slots(images.owners, images.most_captions)
    return state if images.present is None else state | {"image_present": images.present}


def reorder(state: State, rows: Tensor) -> State:
    """`Network.reorder_state`, for a state that began with `assign_slots`.

    A CPU counts the slots that are still needed, which saves padding. A GPU keeps the
    `most_captions` that it began with, since the host would have to wait for the count.
    """
    per_image = int(state["slots_per_image"])
    owners = state["slots"][rows] // per_image
    moved = {
        name: tensor.index_select(0, rows)
        for name, tensor in state.items()
        if not name.startswith(_PER_IMAGE) and name != "slots_per_image"
    }
    return state | moved | _slots(owners, None if rows.is_cpu else per_image)


@dataclass(frozen=True)
class PaddedLayout:
    """Where each packed word lies in a padded tensor of [images, slots, steps]."""

    images: int
    per_image: int
    steps: int
    places: Tensor
    """[positions]: indices into the flattened layout."""

    @classmethod
    def of(cls, words: Packing, state: State) -> "PaddedLayout":
        steps = len(words.step_sizes)
        places = words.spread(state["slots"]) * steps + words.steps
        return cls(len(state["image_keys0"]), int(state["slots_per_image"]), steps, places)

    def pad(self, packed: Tensor) -> Tensor:
        """From [positions, width] to [images * slots * steps, width], with zeros in the gaps."""
        padded = packed.new_zeros(self.images * self.per_image * self.steps, packed.shape[1])
        return padded.index_copy_(0, self.places, packed)

    def unpad(self, padded: Tensor) -> Tensor:
        """Back to [positions, width]."""
        return padded.reshape(-1, padded.shape[-1]).index_select(0, self.places)


class ImageAttention(nn.Module):
    """Multi-head cross-attention from words to their image's tokens, with no output projection.

    `number` tells its keys and values from those of the network's other layers in the state.
    """

    def __init__(self, width: int, heads: int, number: int = 0) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self._heads = heads
        self._keys, self._values = f"image_keys{number}", f"image_values{number}"

    def start(self, memory: Tensor) -> State:
        """The keys and values, each [images, heads, tokens, width / heads], as part of a state.

        `memory` is [images, tokens, width], and its last tokens are the patches.
        """
        keys, values = _parts_by_head(self.key_value(memory), 2, self._heads)
        return {self._keys: keys.contiguous(), self._values: values.contiguous()}

    def forward(self, inputs: Tensor, layout: PaddedLayout, state: State) -> Tensor:
        """What each word reads from its image. It is [positions, width], as `inputs` are."""
        queries, allowed = self._queries(inputs, layout), self._allowed(state)
        keys, values = state[self._keys], state[self._values]
        if layout.steps == 1:
            attended = scaled_dot_product_attention(queries, keys, values, allowed)
        else:
            attended = _attention_weights(queries, keys, allowed) @ values
        return layout.unpad(_join_heads(attended))

    def weights(self, inputs: Tensor, layout: PaddedLayout, state: State) -> Tensor:
        """The attention weights, averaged over heads: [positions, tokens]."""
        queries, allowed = self._queries(inputs, layout), self._allowed(state)
        return layout.unpad(_attention_weights(queries, state[self._keys], allowed).mean(1))

    def _queries(self, inputs: Tensor, layout: PaddedLayout) -> Tensor:
        padded = layout.pad(self.query(inputs)).view(layout.images, -1, inputs.shape[1])
        return _split_heads(padded, self._heads)

    def _allowed(self, state: State) -> Tensor | None:
        """[images, 1, 1, tokens]: False for padded regions. None if there are none."""
        if (present := state.get("image_present")) is None:
            return None
        others = state[self._keys].shape[2] - present.shape[1]
        return pad(present, (others, 0), value=True)[:, None, None]


class SelfAttention(nn.Module):
    """Causal multi-head self-attention, with no output projection.

    It takes whole captions, or one word of each. In the latter case it caches the keys and values
    in the state, as [captions, heads, words so far, width / heads].
    """

    def __init__(self, width: int, heads: int, number: int) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(width, 3 * width)
        self._heads, self._keys, self._values = heads, f"keys{number}", f"values{number}"

    def forward(self, inputs: Tensor, layout: PaddedLayout, state: State) -> Tensor:
        projected, steps = self.query_key_value(inputs), layout.steps
        if steps == 1:
            queries, keys, values = _parts_by_head(projected.unsqueeze(1), 3, self._heads)
            return self._with_cache(queries, keys, values, state).squeeze(1)
        padded = layout.pad(projected).view(-1, steps, projected.shape[1])
        queries, keys, values = _parts_by_head(padded, 3, self._heads)
        # Padding comes after a caption's words, so the causal mask hides it too.
        earlier = torch.ones(steps, steps, dtype=torch.bool, device=inputs.device).tril()
        return layout.unpad(_join_heads(_attention_weights(queries, keys, earlier) @ values))

    def _with_cache(self, queries: Tensor, keys: Tensor, values: Tensor, state: State) -> Tensor:
        if self._keys not in state:  # The first word can attend only to itself.
            state[self._keys], state[self._values] = keys, values
            return _join_heads(values)
        keys = state[self._keys] = torch.cat([state[self._keys], keys], dim=2)
        values = state[self._values] = torch.cat([state[self._values], values], dim=2)
        return _join_heads(scaled_dot_product_attention(queries, keys, values))


class TransformerLayer(nn.Module):
    """A pre-norm decoder layer (Vaswani 2017; Xiong 2020) over [positions, width].

        x = x + self_attention(norm(x))
        x = x + attention_to_the_image(norm(x))
        x = x + mlp(norm(x))

    Only attention needs padding, so the linear layers work on real words alone.
    """

    def __init__(self, width: int, heads: int, mlp_ratio: int, dropout: float, number: int) -> None:
        super().__init__()
        self.words_norm, self.image_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.to_words = SelfAttention(width, heads, number)
        self.from_words = nn.Linear(width, width)
        self.to_image = ImageAttention(width, heads, number)
        self.from_image = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, mlp_ratio * width), nn.GELU(), nn.Linear(mlp_ratio * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, vectors: Tensor, layout: PaddedLayout, state: State, attention: list[Tensor] | None
    ) -> Tensor:
        """The cache in `state` grows, and `attention` gains this layer's weights for the image."""
        attended = self.to_words(self.words_norm(vectors), layout, state)
        vectors = vectors + self.dropout(self.from_words(attended))
        normed = self.image_norm(vectors)
        if attention is not None:
            attention.append(self.to_image.weights(normed, layout, state))
        vectors = vectors + self.dropout(self.from_image(self.to_image(normed, layout, state)))
        result: Tensor = vectors + self.dropout(self.mlp(self.mlp_norm(vectors)))
        return result


def sinusoids(first: int, count: int, width: int, device: torch.device) -> Tensor:
    """Sinusoidal encodings (Vaswani 2017) of `count` positions from `first`: [count, width].

    Unlike learned positions, they set no limit to a caption's length.
    """
    channels = torch.arange(width, device=device)
    frequencies = _SINUSOID_BASE ** -(channels // 2 * 2 / width)
    angles = torch.arange(first, first + count, device=device).unsqueeze(1) * frequencies
    return (angles + channels % 2 * torch.pi / 2).sin()


def _slots(owners: Tensor, per_image: int | None = None) -> State:
    """Give each caption the next free slot of its image. `owners` has each caption's image."""
    slot = torch.zeros_like(owners)
    if len(owners) > 1:  # An ONNX graph has one caption, and no operator for `searchsorted`.
        in_order, order = owners.sort(stable=True)
        places = torch.arange(len(owners), device=owners.device)
        slot[order] = places - torch.searchsorted(in_order, in_order)
    per_image = per_image or int(slot.max()) + 1
    # The count stays on the host, which needs it for shapes.
    return {"slots": owners * per_image + slot, "slots_per_image": torch.tensor(per_image)}


def _attention_weights(queries: Tensor, keys: Tensor, allowed: Tensor | None) -> Tensor:
    """softmax(Q K^T / sqrt(d)) over the `allowed` keys: [rows, heads, queries, keys].

    Whole captions are so short that on a CPU this beats torch's fused kernel.
    """
    scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
    return (scores if allowed is None else scores.where(allowed, -math.inf)).softmax(-1)


def _parts_by_head(projected: Tensor, parts: int, heads: int) -> list[Tensor]:
    """Cut [rows, tokens, parts * width] into its parts, such as keys and values, each by head."""
    return [_split_heads(part, heads) for part in projected.chunk(parts, -1)]


def _split_heads(vectors: Tensor, heads: int) -> Tensor:
    """From [rows, tokens, width] to [rows, heads, tokens, width / heads]."""
    return torch.unflatten(vectors, 2, (heads, -1)).transpose(1, 2)


def _join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)
