from torch import nn

from captune import Captioner


class Gated(Captioner):
    unused_parameters = frozenset({"image_embedding_size"})

    def __init__(self, spec):
        size = spec.parameters.hidden_size
        super().__init__(spec, image_size=size)
        self.gate = nn.Linear(size, size)

    def start(self, image):
        return self.recurrent.start(len(image), hidden=image) | {"gate": self.gate(image).sigmoid()}

    def read(self, words, state):
        outputs, state = super().read(words, state)
        return outputs * words.spread(state["gate"]), state
