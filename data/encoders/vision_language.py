"""Vision-language models, through the general interfaces of transformers.

Such a model turns a photo into *image tokens*, and feeds them to its language model in the place of
a prompt's placeholders. A store keeps the tokens, so training needs only the language model.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from data.encoders.backbone import synthetic_photos
from data.encoders.hugging_face import loading, read_config
from data.encoders.probe import in_true_float32, projected
from data.errors import InputError, first_few
from data.io.download import retrying_while_busy
from data.store.base_model import local_copy
from data.store.encoder import Encoder

FIXED_PROMPT = "Describe this photo:  Ünïcode, 犬, 1234, it's A TEST."
"""The prompt of checks and probes. It is odd, so that a change of the tokenizer shows."""

# What the families call the option that cuts a photo into tiles.
_SPLITTING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
# For a processor with no size of its own. It is a multiple of the usual 28 and 32 pixels a token.
_SQUARE_SIDE = 448
_REMEDY = "Put the earlier files back, or prepare the store again."


@dataclass(frozen=True)
class Prefix:
    """What the language model is fed before a caption: the chat template around a photo."""

    embeddings: Tensor
    """[tokens, width], with a placeholder for each image token."""
    is_image: Tensor
    """[tokens]"""
    positions: Tensor
    """[1, tokens], or [axes, 1, tokens] if positions have several axes, as in Qwen2-VL."""
    sees: Tensor
    """[tokens, tokens]: whether a row may attend to a column. In PaliGemma, all may."""

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def next_position(self) -> int:
        """The position of a caption's first token, on every axis."""
        return int(self.positions.max()) + 1

    def around(self, image_tokens: Tensor) -> Tensor:
        """The embeddings [photos, tokens, width] with each photo's tokens in their place."""
        embeddings = self.embeddings.repeat(len(image_tokens), 1, 1)
        embeddings[:, self.is_image] = image_tokens.to(embeddings)
        return embeddings

    def positions_with(self, offsets: Tensor) -> Tensor:
        """The positions of the prefix, and of tokens that are `offsets` [photos, length] after."""
        axes = self.positions.shape[:-2]
        own = self.positions.expand(*axes, len(offsets), -1)
        return torch.cat([own, (offsets + self.next_position).expand(*axes, -1, -1)], -1)


@dataclass(frozen=True)
class Processing:
    """A model's processor, set to give every photo the same number of tokens."""

    processor: Any
    options: dict[str, bool]
    """The processor's keywords that turn image splitting off."""
    square: int | None = None
    """The side to which photos are squeezed first, if the processor would keep their shapes."""

    @classmethod
    def of(cls, processor: Any) -> "Processing":
        known = processor.image_processor.valid_kwargs.__annotations__
        plain = cls(processor, {name: False for name in _SPLITTING if name in known})
        return plain if plain.has_one_size() else replace(plain, square=_SQUARE_SIDE)

    def inputs(self, prompt: str, photo: Image.Image | None = None) -> Any:
        """The model's inputs for a prompt around one photo, up to where the answer begins.

        Only their `pixel_values` depend on the photo, so without one a fixed photo stands in.
        """
        processor, photo = self.processor, self.squeezed(photo or synthetic_photos()[0])
        if (placeholder := str(processor.image_token)) in prompt:
            raise InputError(f"The prompt holds {placeholder}, which captune adds. Leave it out.")
        if not processor.chat_template:  # As in PaliGemma, whose processor completes the prompt.
            text = placeholder + prompt
            inputs = processor(images=photo, text=text, return_tensors="pt", **self.options)
            inputs.pop("labels", None)
            return inputs
        content = [{"type": "image", "image": photo}, {"type": "text", "text": prompt}]
        return processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=dict(self.options),
        )

    def pixels(self, photo: Image.Image) -> Tensor:
        """The `pixel_values` of one photo. This needs no tokenizer, so threads may share it."""
        process = self.processor.image_processor
        inputs = process(self.squeezed(photo), return_tensors="pt", **self.options)
        pixels: Tensor = inputs["pixel_values"]
        return pixels

    def has_one_size(self) -> bool:
        """Whether a wide photo's inputs differ from a tall one's only in the pixels' values."""
        wide, tall = (self.inputs(FIXED_PROMPT, photo) for photo in synthetic_photos())
        has_one_shape = wide.pop("pixel_values").shape == tall.pop("pixel_values").shape
        return has_one_shape and all(torch.equal(wide[name], tall[name]) for name in wide)

    def tokenizer_digest(self) -> str:
        """A SHA-256 of the vocabulary, the chat template, and the tokens of a fixed prompt."""
        tokenizer, ids = self.processor.tokenizer, self.inputs(FIXED_PROMPT)["input_ids"].tolist()
        parts = [tokenizer.get_vocab(), tokenizer.eos_token, self.processor.chat_template, ids]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def squeezed(self, photo: Image.Image) -> Image.Image:
        side = self.square
        return photo.resize((side, side), Image.Resampling.BICUBIC) if side else photo


@dataclass(frozen=True)
class VisionLanguageModel:
    """A frozen model of `AutoModelForImageTextToText`, with its processor."""

    model: Any
    processing: Processing

    @property
    def processor(self) -> Any:
        return self.processing.processor

    def inputs(self, prompt: str, photo: Image.Image | None = None) -> Any:
        """The processor's inputs for a prompt around one photo."""
        return self.processing.inputs(prompt, photo)

    @property
    def language_weights(self) -> set[nn.Parameter]:
        """Those of the language model, with its embeddings and its output layer."""
        model = self.model
        return {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}

    def free_vision_tower(self) -> None:
        """Empty its weights, which stored image tokens do not need. Its modules stay."""
        for weight in {*self.model.get_encoder("image").parameters()} - self.language_weights:
            weight.data = weight.new_empty(0)

    @torch.no_grad()
    def prefix(self, prompt: str) -> Prefix:
        """The prefix for a prompt, on the model's device.

        Families differ in their positions and masks, so the model is run without a photo up to the
        call of its language model, and the prefix is read from the arguments of that call.
        """
        inputs = self.inputs(prompt).to(self.model.device)
        text = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        fed = _arguments_of(self.model.get_decoder(), self.model, text)
        embeddings, positions = fed["inputs_embeds"][0], fed.get("position_ids")
        order = torch.arange(len(embeddings), device=embeddings.device)
        mask = fed.get("attention_mask")
        mask = mask["full_attention"] if isinstance(mask, dict) else mask
        if mask is None or mask.dim() < 4:
            sees = order[:, None] >= order
        else:  # A mask of floats is added to the attention scores.
            sees = mask[0, 0] == 0 if mask.is_floating_point() else mask[0, 0]
        return Prefix(
            embeddings,
            is_image=inputs["input_ids"][0] == self.model.config.image_token_id,
            positions=order[None] if positions is None else positions,
            sees=sees,
        )

    def logits(self, hidden: Tensor) -> Tensor:
        """The logits [..., vocabulary] for the language model's last hidden states."""
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        cap = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        return torch.tanh(logits / cap) * cap if cap else logits

    @torch.no_grad()
    def probe_logits(self) -> list[float]:
        """The language model's answer to a fixed prefix. It must be in float32, on the CPU."""
        embeddings = self.prefix(FIXED_PROMPT).embeddings[None]
        with in_true_float32():
            outputs = self.model.get_decoder()(inputs_embeds=embeddings, use_cache=False)
            return projected(self.logits(outputs.last_hidden_state[0, -1]))


def load_pretrained(
    encoder: Encoder, dtype: torch.dtype = torch.float32, folder: Path | None = None
) -> VisionLanguageModel:
    """Load the very model that made a store's image tokens, on the CPU. Any other is refused.

    `folder` is where its files may lie now, if not where `local_copy` looks for them.
    """
    name = str(encoder.name)
    loaded = load(name, str(local_copy(encoder, folder) or name), encoder.revision, dtype)
    _require_same_tokenizer(encoder, loaded.processing)
    # In a lower precision, rounding would pass for a change. The files are pinned all the same.
    probe = encoder.probe if dtype == torch.float32 else None
    if probe and not probe.allows_logits(loaded.probe_logits()):
        raise InputError(
            f"The language model of {name} answers otherwise than when its image tokens were "
            "stored. Install the version of transformers that stored them, or prepare the store "
            "again."
        )
    return loaded


def load_processing(encoder: Encoder, folder: Path | None = None) -> Processing:
    """The processor of `load_pretrained`, with its tokenizer, but without loading any weights."""
    name = str(encoder.name)
    _, processing = _open(name, str(local_copy(encoder, folder) or name), encoder.revision)
    _require_same_tokenizer(encoder, processing)
    return processing


def load(
    name: str,
    source: str,
    revision: str | None,
    dtype: torch.dtype = torch.float32,
    *,
    vision_only: bool = False,
) -> VisionLanguageModel:
    """Load the model called `name` from `source`, a name on the hub or a folder."""
    import transformers

    config, processing = _open(name, source, revision)
    if vision_only:  # The other layers of the language model are then never read.
        config.get_text_config().num_hidden_layers = 1
    read: Any = partial(
        transformers.AutoModelForImageTextToText.from_pretrained,
        source,
        config=config,
        revision=revision or "main",
        trust_remote_code=False,
        dtype=dtype,
        attn_implementation=attention_for(config),
        output_loading_info=True,
    )
    with loading(name, revision), torch.inference_mode(False):
        model, report = retrying_while_busy(read)
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"The checkpoint of {name} lacks weights that its model needs ({first_few(missing)}). "
            "Check that its config.json and its weights belong together."
        )
    return VisionLanguageModel(model.eval().requires_grad_(False), processing)


def attention_for(config: Any) -> str | None:
    """The `attn_implementation`: torch's fused one by default, but that cannot cap its scores."""
    return "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None


def refusal(name: str, config: Any, reason: str) -> InputError:
    """The error for a model that cannot be served rightly, which names its family."""
    return InputError(
        f"{name} is of the {config.model_type} family, which captune cannot serve: {reason}. Give "
        "--encoder a model such as SmolVLM, LLaVA, PaliGemma or Qwen2-VL, or a plain image encoder."
    )


def _open(name: str, source: str, revision: str | None) -> tuple[Any, Processing]:
    """The config and the processing, or a refusal if they give no whole picture of one size."""
    import transformers

    with loading(name, revision):
        config = retrying_while_busy(lambda: read_config(transformers, source, revision))
        if config.is_encoder_decoder or getattr(config, "image_token_id", None) is None:
            raise refusal(name, config, "its photos are not tokens in a language model's prompt")
        auto: Any = transformers.AutoProcessor
        where = {"revision": revision or "main", "trust_remote_code": False}
        processor = retrying_while_busy(lambda: auto.from_pretrained(source, **where))
        return config, _processing_for(name, config, processor)


def _require_same_tokenizer(encoder: Encoder, processing: Processing) -> None:
    assert encoder.language_model
    if processing.tokenizer_digest() != encoder.language_model.tokenizer:
        raise InputError(
            f"{encoder.name} has another tokenizer or chat template than when its image tokens "
            f"were stored. {_REMEDY}"
        )


def _processing_for(name: str, config: Any, processor: Any) -> Processing:
    if not getattr(processor, "image_token", None):
        raise refusal(name, config, "its processor has no placeholder for a photo")
    processing = Processing.of(processor)
    if not processing.has_one_size():
        raise refusal(name, config, "its inputs vary with a photo's shape")
    if processing.pixels(synthetic_photos()[0]).shape[:-3].numel() > 1:  # [1, tiles, 3, h, w]
        raise refusal(name, config, "it cuts every photo into tiles")
    return processing


class _Reached(BaseException):
    """Ends a forward pass at the module that was waited for."""


def _arguments_of(part: nn.Module, model: nn.Module, inputs: dict[str, Any]) -> dict[str, Any]:
    """The keywords with which `model` calls `part` for these inputs. `part` itself is not run."""
    arguments: dict[str, Any] = {}

    def note(_module: nn.Module, _positional: Any, keywords: dict[str, Any]) -> None:
        arguments.update(keywords)
        raise _Reached

    with part.register_forward_pre_hook(note, with_kwargs=True), suppress(_Reached):
        model(**inputs, use_cache=False)
    return arguments
