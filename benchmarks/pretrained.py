"""An epoch of LoRA over stored image tokens, against the textbook one. It needs no Ray and no data.

The textbook epoch is transformers and peft with a row for each caption, and the vision tower in
each step. Both sides have the same adapter, precision and batches, and neither splits images. The
textbook's photos are preprocessed outside its time, and ours inside that of the encoding.

The photos are drawn, and their captions are about as long as Flickr8k's.
"""

import argparse
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from peft import get_peft_model
from PIL import Image

from benchmarks.common import report
from benchmarks.training import timed
from data.bfloat16 import has_bfloat16
from data.captions.caption_set import CaptionedImage
from data.encoders.image_tokens import TokenEncoder
from data.encoders.vision_language import load_pretrained
from data.precision import PRECISIONS, Precision
from data.prepare.demo import write_demo_store
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.grid import Grid, Patches
from data.store.reader import Features
from models.architectures import configure
from models.architectures.pretrained import Pretrained
from models.device.hardware import default_device, use_threads
from models.training.trainer import Trainer

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_PHOTO_SIZE = (500, 375)
_PHOTOS_IN_A_STEP = 4
_IGNORED = -100  # the label that transformers gives no loss


class Textbook:
    """The usual fine-tuning, of the base model and the adapter that a trainer has."""

    def __init__(self, trainer: Trainer) -> None:
        network = trainer.network
        assert isinstance(network, Pretrained)
        self._chosen, self._device = trainer.parameters, network.device
        self._is_lowered = self._chosen.precision == "bfloat16"
        dtype = torch.bfloat16 if self._is_lowered else torch.float32
        self._base = load_pretrained(trainer.store.manifest.encoder, dtype)
        self._prompt, self._end = network.prompt, network.subword_tokenizer.end_token_id
        self._model = get_peft_model(self._base.model, network.lora_config).to(self._device).train()
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, self._chosen.learning_rate, fused=True)

    def batch(self, rows: list[tuple[Image.Image, str]]) -> Any:
        """The processor's inputs for photos and their captions, with labels for the captions."""
        processing, question = self._base.processing, {"type": "text", "text": self._prompt}
        conversations = [
            [
                {"role": "user", "content": [{"type": "image", "image": photo}, question]},
                {"role": "assistant", "content": [{"type": "text", "text": caption}]},
            ]
            for photo, caption in ((processing.squeezed(photo), text) for photo, text in rows)
        ]
        inputs = processing.processor.apply_chat_template(
            conversations,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True, "padding_side": "right", **processing.options},
        )
        labels = inputs["labels"] = inputs["input_ids"].clone()
        labels[:, : processing.inputs(self._prompt)["input_ids"].shape[1]] = _IGNORED
        is_end = labels == self._end
        labels[is_end.cumsum(1) - is_end.long() > 0] = _IGNORED
        return inputs.to(self._device)

    def loss(self, batch: Any) -> Any:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_lowered):
            return self._model(**batch, use_cache=False).loss

    def learn(self, batches: list[Any]) -> None:
        for batch in batches:
            self.loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(self._weights, self._chosen.gradient_clip)
            self._optimizer.step()
            self._optimizer.zero_grad()


def drawn(scratch: Path, count: int) -> tuple[list[Image.Image], list[list[str]]]:
    """Photos of the demo set, and five captions for each."""
    demo = write_demo_store(scratch / "demo")
    jpegs = [demo.thumbnails()[name] for name in demo.image_names("test")[:count]]
    photos = [Image.open(io.BytesIO(jpeg)).resize(_PHOTO_SIZE) for jpeg in jpegs]
    return photos, demo.captions("test")[:count]


def encode(
    name: str, precision: Precision, photos: list[Image.Image]
) -> tuple[Encoder, Features, Patches, float]:
    """The encoder's record, the photos' features and tokens, and the seconds that those took."""
    encoder = TokenEncoder(name, precision=precision)
    results: list[tuple[Features, Patches]] = []

    def encode_each(some: list[Image.Image]) -> None:
        results[:] = [encoder.encode_with_grid([encoder.transform(photo)]) for photo in some]

    encode_each(photos[:1])
    seconds = timed(partial(encode_each, photos))
    features, tokens = map(np.concatenate, zip(*results, strict=True))
    return encoder.record, features, tokens, seconds


def compare(
    trainer: Trainer, rows: list[tuple[Image.Image, str]], rounds: int
) -> tuple[float, float, float]:
    """The seconds of our epoch and of the textbook's, and the gap between their first losses."""
    textbook, size = Textbook(trainer), trainer.parameters.batch_size
    batches = [textbook.batch(rows[start : start + size]) for start in range(0, len(rows), size)]
    # One caption warms both up, and shows that they compute the same.
    first = next(trainer.captions.batches(1))
    ours = trainer.network.loss(first.features, first.words, first.targets) / len(first.targets)
    theirs = textbook.loss(textbook.batch(rows[:1]))
    (ours + theirs).backward()
    sides: list[Callable[[], object]] = [
        lambda: trainer.likelihood_epoch(1).train(),
        partial(textbook.learn, batches),
    ]
    turns = [[timed(side) for side in sides] for _ in range(rounds)]
    fast, slow = (median(side) for side in zip(*turns, strict=True))
    return fast, slow, abs(ours.item() / theirs.item() - 1)


def measure(name: str, count: int, precision: Precision, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        photos, captions = drawn(Path(scratch), count)
        record, features, tokens, encoding = encode(name, precision, photos)
        figures: dict[str, Any] = {"encoding_seconds_per_photo": encoding / count}
        order = [*range(count), 0]  # A trainer wants a validation split, which is never used here.
        for label, kept in (("five_captions", 5), ("one_caption", 1)):
            images = [
                CaptionedImage(f"{n:03}.jpg", captions[row][:kept], "train" if n < count else "val")
                for n, row in enumerate(order)
            ]
            out, grid = Path(scratch, label), Grid(tokens[order])
            store = write_store(out, images, features[order], record, source="drawn", grid=grid)
            chosen = {"precision": precision, "batch_size": _PHOTOS_IN_A_STEP * kept}
            trainer = Trainer(store, configure({"architecture": "pretrained"} | chosen))
            rows = [(photos[row], text) for row in range(count) for text in captions[row][:kept]]
            ours, textbook, gap = compare(trainer, rows, rounds)
            figures[label] = {
                "seconds_per_photo": ours / count,
                "textbook_seconds_per_photo": textbook / count,
                "speedup": textbook / ours,
                "speedup_with_encoding_for_1_trial": textbook / (ours + encoding),
                "speedup_with_encoding_for_10_trials": textbook / (ours + encoding / 10),
                "gap_between_losses": gap,
            }
    return figures


def main() -> None:
    device = default_device().type
    usual = "bfloat16" if has_bfloat16(device) else "float32"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLVLM, help="one with a chat template")
    parser.add_argument("--photos", type=int, default=100 if device == "cuda" else 8)
    parser.add_argument("--precision", choices=PRECISIONS, default=usual)
    parser.add_argument("--rounds", type=int, default=5 if device == "cuda" else 1)
    parser.add_argument("--threads", type=int, default=1)
    flags = parser.parse_args()
    if flags.precision == "bfloat16" != usual:
        parser.error("without bfloat16 instructions, only the textbook would use bfloat16")
    if not 1 <= flags.photos <= 100:
        parser.error("--photos is from 1 to 100")
    use_threads(flags.threads)
    report(vars(flags) | measure(flags.model, flags.photos, flags.precision, flags.rounds))


if __name__ == "__main__":
    main()
