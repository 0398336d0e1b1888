"""The image is every layer's initial hidden state. An LSTM's cell state starts at zero."""

from torch import Tensor

from models.architectures.captioner import Captioner
from models.network import ModelSpec
from models.packing import State


class InitInject(Captioner):
    unused_parameters = frozenset({"image_embedding_size"})

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, image_size=spec.options.hidden_size)

    def start(self, image: Tensor) -> State:
        return self.recurrent.start(len(image), hidden=image)
