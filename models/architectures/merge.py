"""The image joins the recurrent output, just before the softmax (Tanti 2017's "merge")."""

from torch import Tensor

from models.architectures.captioner import Captioner
from models.network import ModelSpec
from models.packing import State


class Merge(Captioner):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, output_context=spec.options.image_embedding_size)

    def start(self, image: Tensor) -> State:
        return self.recurrent.start(len(image)) | self.softmax.start(image)
