"""A vision-language model as a store's encoder, whose grid is its image tokens."""

import inspect
import json
import logging
import math
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from data.bfloat16 import has_bfloat16, warn_if_bfloat16_is_slow
from data.encoders.backbone import (
    Backbone,
    Preprocessing,
    avoid_weight_copies,
    cause_of,
    measure_view,
    synthetic_photos,
)
from data.encoders.hub import commit_of, split_revision
from data.encoders.hugging_face import loading, locate, quietly, read_config
from data.encoders.probe import in_true_float32, probe
from data.encoders.vision_language import FIXED_PROMPT, VisionLanguageModel, load, refusal
from data.errors import InputError, is_out_of_memory, require_extra
from data.io.download import retrying_while_busy
from data.io.photos import pillow_settings
from data.precision import Precision
from data.store.base_model import config_digest, note_copy
from data.store.encoder import Encoder, LanguageModel
from data.store.grid import GridShape, Patches, View, in_float16, mean_of
from data.store.reader import Features

log = logging.getLogger(__name__)

# The families whose tokens are known to tile the photo row by row. A resampler's do not.
_WITH_MAPS = {"gemma3", "idefics3", "llava", "paligemma", "qwen2_5_vl", "qwen2_vl", "smolvlm"}
_STEPS_CHECKED = 4
# The error allowed in logits, as a share of their spread. Rounding causes a hundredth of it.
_TOLERANCE = 0.002


def is_vision_language(name: str) -> bool:
    """Whether the value of --encoder names a Hugging Face model that writes text about photos."""
    name, revision = split_revision(name)
    if "/" not in name or name.startswith("timm/"):
        return False
    import transformers

    if name.startswith((".", "/")) and not Path(name).is_dir():
        return False
    with loading(name, revision):
        config = retrying_while_busy(lambda: read_config(transformers, name, revision))
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


class TokenEncoder:
    """Like a `PhotoEncoder`, but its grid is the image tokens, and its features are their mean.

    A new store's model is checked whole. With a recorded `preprocessing`, as for new photos, only
    the vision side is loaded, and `record` says nothing of the language model.
    """

    def __init__(
        self,
        name: str,
        weights: Path | None = None,
        preprocessing: Preprocessing | None = None,
        precision: Precision = "float32",
        grid: int | None = None,
    ) -> None:
        if weights or grid:
            raise InputError(
                f"{name} is a vision-language model, which brings its own weights and its own "
                f"grid, the image tokens. Leave out {'--weights' if weights else '--grid'}."
            )
        name, revision = split_revision(name)
        if is_new := preprocessing is None:
            require_extra("hf", f"The vision-language model {name}")
        source, checkpoint = locate(name, revision, preprocessing or {})
        with pillow_settings:
            loaded = load(name, source, revision, vision_only=not is_new)
        self._name, self._model, self._processing = name, loaded.model, loaded.processing
        self.transform = pillow_settings(loaded.processing.pixels)
        # Beside the pixels, these are what the vision side is told, the same for every photo.
        inputs = loaded.inputs(FIXED_PROMPT)
        self._pixel_shape = inputs.pop("pixel_values").shape
        wanted = inspect.signature(self._model.base_model.get_image_features).parameters
        self._constants = {key: value for key, value in inputs.items() if key in wanted}
        language_model = self._checked(loaded) if is_new else None
        if language_model and checkpoint:
            language_model.config = config_digest(Path(source))
        answers = probe(self._as_backbone())
        answers.logits = loaded.probe_logits() if is_new else None
        shape = self._grid_shape(int(loaded.prefix(FIXED_PROMPT).is_image.sum()))
        self.record = Encoder(
            name=f"./{Path(checkpoint['local_folder']).name}" if checkpoint else name,
            preprocessing=self._settings() | checkpoint,
            feature_size=shape.width,
            precision=precision,
            grid=shape,
            revision=None if checkpoint else commit_of(name, revision),
            probe=answers,
            language_model=language_model,
        )
        if is_new and checkpoint:  # A model's files name no folder, so this is how it finds it.
            note_copy(self.record, Path(source))
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._in_bfloat16 = precision == "bfloat16"
        if self._in_bfloat16:
            warn_if_bfloat16_is_slow(self.device.type, "Leave out --precision.")
        elif is_new and has_bfloat16(self.device.type):
            log.info("On this machine, --precision bfloat16 would encode the photos faster.")
        self._model.set_decoder(nn.Identity())  # Only the vision side is needed from here on.
        self._model.set_output_embeddings(nn.Identity())
        avoid_weight_copies(self._model, in_bfloat16=self._in_bfloat16)
        self._model.to(self.device)

    @torch.inference_mode()
    def encode_with_grid(self, transformed: list[Tensor]) -> tuple[Features, Patches]:
        """The features [photos, width] and the image tokens [photos, tokens, width]."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            tokens = self._tokens(transformed, self.device).float().cpu().numpy()
        patches = [in_float16(own, self._name, "Choose another --encoder.") for own in tokens]
        return np.stack([*map(mean_of, patches)]), np.stack(patches)

    def _tokens(self, transformed: list[Tensor], device: torch.device | str = "cpu") -> Tensor:
        """[photos, tokens, width]. A processor joins photos along each input's first axis."""
        photos = len(transformed)
        inputs = {key: [value] * photos for key, value in self._constants.items()}
        inputs["pixel_values"] = transformed
        batch = {key: torch.cat(values).to(device) for key, values in inputs.items()}
        outputs = self._model.base_model.get_image_features(**batch, return_dict=True)
        tokens = torch.cat(list(outputs.pooler_output))
        return tokens.reshape(photos, -1, tokens.shape[-1])

    @torch.inference_mode()
    def _checked(self, loaded: VisionLanguageModel) -> LanguageModel:
        """Describe the language model, once it is seen to work rightly from stored tokens."""
        import transformers

        try:
            with in_true_float32(), quietly(transformers.logging):
                tokens = self._tokens([self.transform(photo) for photo in synthetic_photos()])
                self._require_signal(tokens)
                fault = _fault_of(loaded, tokens[1])
        except Exception as error:  # A family with other interfaces may fail in any way.
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            fault = f"it cannot be run from stored image tokens ({cause_of(error)})"
        if fault:
            raise refusal(self._name, self._model.config, fault)
        return _describe(self._name, loaded)

    def _require_signal(self, tokens: Tensor) -> None:
        """Refuse the tokens of two photos, if a grid of their like would be of no use."""
        if not tokens.isfinite().all() or torch.equal(tokens[0], tokens[1]):
            raise InputError(
                f"{self._name} gives NaN features, or the same for different photos. Check its "
                "weights, or choose another --encoder."
            )
        in_float16(tokens.numpy(), self._name, "Choose another --encoder.")

    def _as_backbone(self) -> Backbone:
        """The vision side as `probe` takes it: from [channels, height, width] to a vector."""
        shape = self._pixel_shape
        return Backbone(
            self._model,
            lambda photo: self.transform(photo).reshape(-1, *shape[-2:]),
            preprocessing={},
            classifier=(),
            with_states=lambda pixels: (self._tokens([pixels.reshape(shape)]).mean(1), None),
        )

    def _grid_shape(self, tokens: int) -> GridShape:
        width = self._model.get_input_embeddings().embedding_dim
        shape = GridShape(patches=tokens, width=width, is_averaged=True)
        side = math.isqrt(tokens)
        if side**2 != tokens or self._model.config.model_type not in _WITH_MAPS:
            return shape
        view = View() if self._processing.square else measure_view(self._as_backbone().transform)
        return shape.model_copy(update={"columns": side, "view": view})

    def _settings(self) -> Preprocessing:
        """The image processor's settings, with what captune changes and adds."""
        processing = self._processing
        own = json.loads(processing.processor.image_processor.to_json_string())
        return {**own, **processing.options, "square": processing.square, "pooling": "mean"}


def _fault_of(loaded: VisionLanguageModel, tokens: Tensor) -> str | None:
    """Why the model cannot be trained on `tokens`, those of the second synthetic photo, if so.

    Training packs a photo's captions behind one prefix, under a mask. So the start of the model's
    own caption, packed behind another, must get the logits that `generate` gives it from pixels.
    """
    model, prefix, steps = loaded.model, loaded.prefix(FIXED_PROMPT), _STEPS_CHECKED
    window = getattr(model.config.get_text_config(), "sliding_window", None)
    if window and window < len(prefix) + steps:
        return f"its attention reaches back only {window:,} tokens, not over a photo and a prompt"
    if any("sink" in path for path, _ in model.get_decoder().named_parameters()):
        return "its attention has sinks"
    generated = model.generate(
        **loaded.inputs(FIXED_PROMPT, synthetic_photos()[1]),
        do_sample=False,
        num_beams=1,
        min_new_tokens=steps + 1,
        max_new_tokens=steps + 1,
        suppress_tokens=[model.config.image_token_id],
        output_logits=True,
        return_dict_in_generate=True,
    )
    caption = generated.sequences[:, -steps - 1 : -1]  # [1, steps]
    words = model.get_input_embeddings()(torch.cat([caption.flip(1), caption], 1))
    sees = torch.block_diag(prefix.sees, *[torch.ones(steps, steps, dtype=torch.bool).tril()] * 2)
    sees[len(prefix) :, : len(prefix)] = True
    hidden = model.get_decoder()(
        inputs_embeds=torch.cat([prefix.around(tokens[None]), words], 1),
        position_ids=prefix.positions_with(torch.arange(steps).repeat(1, 2)),
        attention_mask=torch.where(sees, 0.0, -math.inf)[None, None],
        use_cache=False,
    ).last_hidden_state[0]
    ours = loaded.logits(hidden[[len(prefix) - 1, *range(-steps, 0)]])
    theirs = torch.cat(generated.logits)  # [steps + 1, vocabulary]
    if (ours - theirs).norm() <= _TOLERANCE * (theirs - theirs.mean(1, keepdim=True)).norm():
        return None
    return "from stored image tokens, its language model answers otherwise than from the photo"


def _describe(name: str, loaded: VisionLanguageModel) -> LanguageModel:
    model, decoder = loaded.model, loaded.model.get_decoder()
    layers = model.config.get_text_config().num_hidden_layers
    linear = {path: part for path, part in decoder.named_modules() if isinstance(part, nn.Linear)}
    counts = Counter(
        (path.rpartition(".")[2], (part.in_features, part.out_features))
        for path, part in linear.items()
    )
    projections = dict(counts.keys())
    if set(counts.values()) != {layers} or len(projections) < len(counts):
        raise refusal(name, model.config, "the layers of its language model are not all alike")
    in_attention = (path for path in linear if "attn" in path or "attention" in path)
    return LanguageModel(
        family=model.config.model_type,
        vocabulary_size=model.get_output_embeddings().out_features,
        layers=layers,
        parameters=sum(weight.numel() for weight in loaded.language_weights),
        projections=projections,
        attention_projections=list(dict.fromkeys(p.rpartition(".")[2] for p in in_attention)),
        tokenizer=loaded.processing.tokenizer_digest(),
    )
