"""Architectures of a user's that are awkward to export, or cannot be."""

import torch

from tests.custom_networks import Bigram


class Remembering(Bigram):
    """Its state gains a tensor with the first word, which grows, and it writes to another."""

    def logits(self, words, state):
        vectors = self.word(words.ids).unsqueeze(1)
        if len(words.step_sizes) > 1:
            return super().logits(words, state)
        read = torch.cat([state["read"], vectors], dim=1) if "read" in state else vectors
        state["image"].mul_(0.9)
        return self.output((read.mean(1) * state["image"]).tanh()), state | {"read": read}


class Branching(Bigram):
    def logits(self, words, state):
        if words.ids.sum() > 3:
            state = {"image": -state["image"]}
        return super().logits(words, state)


class Counting(Bigram):
    """It counts its steps outside the state, where a graph would keep the count that it saw."""

    def look(self, features):
        self.steps = 0
        return super().look(features)

    def logits(self, words, state):
        self.steps += 1
        return super().logits(words, state)[0] * self.steps, state


class HasANumber(Bigram):
    def logits(self, words, state):
        return super().logits(words, state)[0], state | {"steps": 1}

    def reorder_state(self, state, rows):
        return {"image": state["image"][rows]}
