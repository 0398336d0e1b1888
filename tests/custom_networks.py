"""Architectures as a user would write them, from the public API alone."""

import time
from typing import Literal

import torch
from pydantic import Field, model_validator
from torch import nn

import captune


class Sharp(captune.Captioner):
    """Options of its own, on top of a captioner's."""

    unused_parameters = frozenset({"image_embedding_size"})

    class Options(captune.Options):
        sharpness: float = Field(1, gt=0)
        squash: Literal["Sigmoid", "ReLU"] = "Sigmoid"
        biased: bool = False
        note: str = "Glove-6B"

    def __init__(self, spec):
        size = spec.options.hidden_size
        super().__init__(spec, image_size=size)
        gate = nn.Linear(size, size, bias=spec.options.biased)
        self.gate = nn.Sequential(gate, getattr(nn, spec.options.squash)())

    def start(self, image):
        hidden = self.gate(self.spec.options.sharpness * image)
        return self.recurrent.start(len(image), hidden=hidden)


class Deep(Sharp):
    """Other defaults and limits for names that its bases declare."""

    class Options(captune.Options):
        layers: int = Field(3, ge=2)
        sharpness: int = 2

        @model_validator(mode="after")
        def _divides(self):
            if self.hidden_size % self.layers:
                raise ValueError("layers must divide hidden_size")
            return self


class Bigram(captune.Network):
    """No captioner's layers and none of its options."""

    class Options(captune.Options):
        width: int = 16

    def __init__(self, spec):
        super().__init__(spec)
        self.image = nn.Linear(spec.feature_size, spec.options.width)
        self.word = nn.Embedding(spec.vocabulary_size, spec.options.width)
        self.output = nn.Linear(spec.options.width, spec.vocabulary_size)

    def look(self, features):
        return {"image": self.image(features)}

    def logits(self, words, state):
        return self.output((self.word(words.ids) * words.spread(state["image"])).tanh()), state


class Dawdling(Bigram):
    """It sleeps over each word that it writes for a single photo, and would end at once."""

    class Options(captune.Options):
        pause_ms: float = 0

    def logits(self, words, state):
        if len(words.ids) == 1:
            time.sleep(self.spec.options.pause_ms / 1000)
        scores, state = super().logits(words, state)
        return scores + 5 * (torch.arange(scores.shape[1]) == 0), state


class ReadsItsWeights(Bigram):
    def __init__(self, spec):
        super().__init__(spec)
        self.scale = self.word.weight.std().item()


class CannotDecode(Bigram):
    def look(self, features):
        raise RuntimeError("needs a GPU")


class SharedImages(Bigram):
    """Keeps each image once, however many beams it has."""

    def look(self, features):
        return {"images": self.image(features), "owner": torch.arange(len(features))}

    def logits(self, words, state):
        return super().logits(words, {"image": state["images"][state["owner"]]})[0], state

    def reorder_state(self, state, rows):
        return state | {"owner": state["owner"][rows]}


class NeedsGrid(Bigram):
    sees_grid = True


class Pretrained(Sharp):
    def fill_weights(self, tokens):
        super().fill_weights(tokens)
        self.embedding.weight.data[:] = torch.tensor([[len(token)] for token in tokens])


class TakesTheTrainersName(Bigram):
    class Options(captune.Options):
        batch_size: int = 1


class TakesAColumnsName(Bigram):
    class Options(captune.Options):
        score: float = 1


class HasNoDefault(Bigram):
    class Options(captune.Options):
        depth: int
