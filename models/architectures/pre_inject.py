"""The image is the first input, before the start token (Lister 2022's baseline)."""

from torch import Tensor

from models.architectures.captioner import Captioner
from models.network import ModelSpec
from models.packing import State


class PreInject(Captioner):
    unused_parameters = frozenset({"image_embedding_size"})

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, image_size=spec.options.embedding_size)

    def start(self, image: Tensor) -> State:
        return self.recurrent.feed(image, self.recurrent.start(len(image)))
