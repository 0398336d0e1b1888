"""LoRA (Hu 2022) on the language side of the vision-language model that made a store's features.

The store holds the image tokens, so the vision tower never runs. An image's *prefix*, which is the
chat template around those tokens and the prompt, is read once for all of its captions.
"""

import copy
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import cross_entropy

from data.bfloat16 import has_bfloat16
from data.errors import InputError
from data.precision import Precision
from data.store.vocabulary import UNKNOWN
from models import settings
from models.base_model import shared_model
from models.device.hardware import ATTENTION_KERNELS
from models.device.memory import PASS_BYTES_ON_A_CPU, PASS_SHARE_OF_A_GPU
from models.layers.shared_prefix import SharedPrefixPass, reorder_captions, shared_prefix_attention
from models.network import Images, ModelSpec, Network, State, Words, send
from models.settings import BelowOne, LargeCount, LengthOrZero, NonNegative, Rate
from models.subwords import Subwords

if TYPE_CHECKING:
    from peft import LoraConfig

    from data.encoders.vision_language import Prefix, VisionLanguageModel

_ATTENTION = "captune_shared_prefix"
_TOKENS_OF_TEXT = 32  # About what a template and a prompt add to the image tokens.
_BYTES_PER_LOGIT = 14  # One in bfloat16, and three in float32: it, its softmax and its gradient.
_POSITIONS_IN_A_CPUS_CACHE = 32  # In such blocks, the loss takes a third of the time.


@dataclass(frozen=True)
class _Adapted:
    """The base model with a network's adapter in it, on one device."""

    base: "VisionLanguageModel"
    model: Any
    """A copy of the base's modules, which shares their weights."""
    prefix: "Prefix"
    token_ids: Tensor
    """For each of our ids, the model's."""


class Pretrained(Network):
    """A low-rank adapter for a frozen base model. Only the adapter is in its `state_dict`.

    Each network puts its adapter into a copy of the base's modules. So all the networks of a
    process share the base's weights, and nothing else.
    """

    sees_grid = has_base = True
    unused_parameters = frozenset({"min_token_count"})

    class Options(settings.Options):
        """The adapter and the prompt, which a space can search."""

        lora_rank: Annotated[int, Field(ge=1, le=4096)] = 8
        lora_alpha: Rate = 16.0
        lora_dropout: BelowOne = 0.0
        lora_targets: Literal["attention", "all"] = "all"
        prompt: Annotated[str, Field(max_length=4000)] = (
            "Describe this photo in one short sentence."
        )

    class Parameters(settings.Parameters):
        """The trainer's parameters, with defaults for fine-tuning."""

        learning_rate: Rate = 5e-4
        gradient_clip: NonNegative = 1.0
        lr_scheduler: Literal["none", "step", "cosine"] = "cosine"
        batch_size: LargeCount = 20
        """In captions, as for every architecture. An image's captions stay together."""
        max_epochs: LengthOrZero = 2
        """With 0, the base model is only scored."""
        precision: Precision = "bfloat16"
        """That of the base's weights too. A device with no bfloat16 instructions takes float32."""
        warmup_epochs: NonNegative = 0.1

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        if not (spec.base and spec.grid):
            raise InputError("Its size is that of a store's model. Give such a store as --data.")
        self._base, self._prefix_length = spec.base, spec.grid.patches + _TOKENS_OF_TEXT
        language, rank = spec.base.language, spec.options.lora_rank
        is_all = spec.options.lora_targets == "all"
        self.lora: Any = nn.ModuleDict()
        for name in language.projections if is_all else language.attention_projections:
            layers = (_factors(*language.projections[name], rank) for _ in range(language.layers))
            self.lora[name] = nn.ModuleList(layers)
        self._adapted_on: dict[torch.device, _Adapted] = {}

    @cached_property
    def subword_tokenizer(self) -> Subwords:
        return Subwords(self._base)

    @property
    def prompt(self) -> str:
        """The prompt as the model's processor gets it."""
        return self.subword_tokenizer.as_text(self.spec.options.prompt)

    @property
    def lora_config(self) -> "LoraConfig":
        """The adapter's settings, for peft."""
        from peft import LoraConfig

        model, chosen = self._shared.model, self.spec.options
        decoder = next(name for name, part in model.named_modules() if part is model.get_decoder())
        return LoraConfig(
            r=chosen.lora_rank,
            lora_alpha=chosen.lora_alpha,
            lora_dropout=chosen.lora_dropout,
            # The vision tower has layers of the same names.
            target_modules=rf"{re.escape(decoder)}\..*\.({'|'.join(self.lora)})",
        )

    def adapter_state(self) -> dict[str, Tensor]:
        """The adapter's weights, under the names that peft saves them by."""
        from peft import get_peft_model_state_dict

        weights = get_peft_model_state_dict(self._adapted.model, save_embedding_layers=False)
        return {f"base_model.model.{name}": tensor for name, tensor in weights.items()}

    def load_base(self) -> None:
        if self.device not in self._adapted_on:
            with torch.random.fork_rng(devices=[]):  # Dropout must not depend on when this runs.
                self._adapted_on = {self.device: self._adapt()}

    def look(self, features: Images) -> State:
        assert features.patches is not None
        prefix, images = self._adapted.prefix, len(features.patches)
        over = SharedPrefixPass.over_prefixes(prefix.sees, images, features.owners)
        embeddings = prefix.around(features.patches).flatten(0, 1)
        hidden = self._run(embeddings, prefix.positions.tile(images), over)
        return over.state | {"prefix_end": hidden[len(prefix) - 1 :: len(prefix)].clone()}

    def logits(self, words: Words, state: State) -> tuple[Tensor, State]:
        logits, state = self._read(words, state)
        scores = logits.gather(1, self._adapted.token_ids.expand_as(logits)).float()
        banned = slice(UNKNOWN, UNKNOWN + len(self.subword_tokenizer.banned_token_ids))
        any_of_them = scores[:, banned].clone().logsumexp(1)
        scores[:, banned] = -math.inf
        scores[:, UNKNOWN] = any_of_them
        return scores, state

    def loss(self, features: Images, words: Words, targets: Tensor) -> Tensor:
        """The same as by `logits`, but it spares putting them in our order."""
        logits, _ = self._read(words, self.look(features))
        wanted = self._adapted.token_ids[targets]
        size = _POSITIONS_IN_A_CPUS_CACHE if logits.is_cpu else len(logits)
        blocks = zip(logits.split(size), wanted.split(size), strict=True)
        losses = [cross_entropy(some.float(), ids, reduction="sum") for some, ids in blocks]
        return torch.stack(losses).sum()

    def reorder_state(self, state: State, rows: Tensor) -> State:
        return reorder_captions(state, rows)

    def passes_needed(self, images: int, positions: int, *, with_gradients: bool) -> int:
        language = self._base.language
        if with_gradients:
            per_token = language.layers * self._bytes_in_a_layer
        else:  # One layer's work, and each layer's keys and values, twice while they are extended.
            _, key_width = min(language.projections.values(), key=lambda shape: shape[1])
            cache = 4 * language.layers * key_width * self._dtype.itemsize
            per_token = self._bytes_in_a_layer + cache
        needed = (images * self._prefix_length + positions) * per_token
        needed += positions * language.vocabulary_size * _BYTES_PER_LOGIT
        room: float = PASS_BYTES_ON_A_CPU
        if self.device.type == "cuda":
            room = PASS_SHARE_OF_A_GPU * torch.cuda.get_device_properties(self.device).total_memory
        return math.ceil(needed / room)

    @property
    def activations_per_word(self) -> int:
        """With a word's share of its prefix, where an image has 5 captions of 16 words."""
        language = self._base.language
        in_layers = (1 + self._prefix_length / 80) * language.layers * self._bytes_in_a_layer
        return int(in_layers + language.vocabulary_size * _BYTES_PER_LOGIT) // 4

    @property
    def frozen_bytes(self) -> int:
        return self._base.language.parameters * self._dtype.itemsize

    @property
    def _bytes_in_a_layer(self) -> int:
        """About what a layer keeps of each token for the backward pass."""
        widths = chain.from_iterable(self._base.language.projections.values())
        return 2 * sum(widths) * self._dtype.itemsize

    @property
    def _dtype(self) -> torch.dtype:
        is_wanted = self.spec.parameters.precision == "bfloat16"
        return torch.bfloat16 if is_wanted and has_bfloat16(self.device.type) else torch.float32

    @property
    def _shared(self) -> "VisionLanguageModel":
        adapted = self._adapted_on.get(self.device)
        return adapted.base if adapted else shared_model(self._base, self._dtype, self.device)

    @property
    def _adapted(self) -> _Adapted:
        self.load_base()
        return self._adapted_on[self.device]

    def _adapt(self) -> _Adapted:
        """Copy the base's modules, and have peft put this network's weights into the copy."""
        base = self._shared  # First, since it says what to install.
        from peft import inject_adapter_in_model
        from peft.tuners.lora import LoraLayer
        from transformers import AttentionInterface

        frozen = chain(base.model.parameters(), base.model.buffers())
        model = copy.deepcopy(base.model, {id(tensor): tensor for tensor in frozen})
        AttentionInterface.register(_ATTENTION, shared_prefix_attention)
        model.get_decoder().set_attn_implementation(_ATTENTION)
        inject_adapter_in_model(self.lora_config, model, low_cpu_mem_usage=True)
        ours = {name: iter(layers) for name, layers in self.lora.items()}
        for path, layer in list(model.named_modules()):
            if isinstance(layer, LoraLayer):
                factors = next(ours[path.rpartition(".")[2]])
                layer.lora_A["default"], layer.lora_B["default"] = factors["A"], factors["B"]
                layer.cast_input_dtype_enabled = False  # Autocast lowers the adapter instead.
        token_ids = send(self.subword_tokenizer.token_ids, self.device)
        return _Adapted(base, model.eval(), base.prefix(self.prompt), token_ids)

    def _read(self, words: Words, state: State) -> tuple[Tensor, State]:
        """The logits in the model's own order, [positions, vocabulary], and the longer state.

        The model has no start token of ours: the prefix's end gives each caption's first logits.
        """
        adapted, state, hidden, first = self._adapted, dict(state), [], 0
        if (prefix_end := state.pop("prefix_end", None)) is not None:
            hidden, first = [prefix_end.index_select(0, state["owners"])], words.step_sizes[0]
        if len(rows := words.rows[first:]):
            prefix, over = adapted.prefix, SharedPrefixPass.over_captions(rows, state)
            read_before = state["visible"].sum(1) - len(prefix)  # [captions]
            offsets = read_before[rows] + words.steps[first:] - (1 if first else 0)
            positions = (prefix.next_position + offsets).expand(*prefix.positions.shape[:-1], -1)
            embeddings = adapted.model.get_input_embeddings()(adapted.token_ids[words.ids[first:]])
            hidden.append(self._run(embeddings, positions, over))
            state = over.state
        with self._in_precision():
            return adapted.base.logits(torch.cat(hidden)), state

    def _run(self, embeddings: Tensor, positions: Tensor, over: SharedPrefixPass) -> Tensor:
        """The language model's last hidden states, from embeddings: both are [tokens, width]."""
        decoder = self._adapted.model.get_decoder()
        if decoder.training != self.training:
            decoder.train(self.training)
        with self._in_precision():
            outputs = decoder(
                inputs_embeds=embeddings.unsqueeze(0),
                position_ids=positions,
                use_cache=False,
                shared_prefix=over,
            )
        hidden: Tensor = outputs.last_hidden_state[0]
        return hidden

    @contextmanager
    def _in_precision(self) -> Iterator[None]:
        """The base's precision holds in validation and decoding too, since its weights have it."""
        is_lowered = self._adapted.prefix.embeddings.dtype == torch.bfloat16
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=is_lowered)
        with autocast, sdpa_kernel(ATTENTION_KERNELS):
            yield


def _factors(inputs: int, outputs: int, rank: int) -> nn.ModuleDict:
    """The two matrices that are added to a layer as B A. B starts at zero, so it adds nothing."""
    up = nn.Linear(rank, outputs, bias=False)
    nn.init.zeros_(up.weight)
    return nn.ModuleDict({"A": nn.Linear(inputs, rank, bias=False), "B": up})
