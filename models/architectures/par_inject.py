"""The image joins every word (Tanti 2017's "inject", Lister 2022's "architecture 2")."""

from torch import Tensor

from models.architectures.captioner import Captioner
from models.network import ModelSpec
from models.packing import State


class ParInject(Captioner):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, input_context=spec.options.image_embedding_size)

    def start(self, image: Tensor) -> State:
        return self.recurrent.start(len(image), context=image)
