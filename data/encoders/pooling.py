"""From a Hugging Face model's outputs to one vector for each photo."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from data.errors import InputError, first_few

_CLASS_TOKENS = ("cls_token", "class_embedding", "cls_register_token")


def _mean_of_patches(states: Tensor) -> Tensor:
    if states.dim() == 3:  # [photos, patches, width]
        return states.mean(1)
    is_channels_last = states.shape[1] == states.shape[2] != states.shape[3]
    return states.mean((1, 2) if is_channels_last else (2, 3))


_POOLINGS: dict[str, Callable[[Any], Tensor]] = {
    "pooler": lambda outputs: outputs.pooler_output,
    "class_token": lambda outputs: outputs.last_hidden_state[:, 0],
    "mean": lambda outputs: _mean_of_patches(outputs.last_hidden_state),
}


class Pooled(nn.Module):
    def __init__(self, model: Any, pooling: str) -> None:
        super().__init__()
        self.model, self._pool = model, _POOLINGS[pooling]

    def forward(self, pixels: Tensor) -> Tensor:
        return self._pool(_outputs(self.model, pixels))

    def with_states(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs = _outputs(self.model, pixels)
        return self._pool(outputs), outputs.get("last_hidden_state")


def choose_pooling(
    name: str, model: Any, pixels: Tensor, missing: Mapping[str, Tensor], *, may_average: bool
) -> str:
    """The best pooling that owes nothing to the `missing` weights, which are random.

    A classifier's checkpoint has no pooler, say, and many have no token for masked patches.
    """
    model.requires_grad_(False)
    with torch.enable_grad():
        # Autograd then marks just those outputs that depend on a missing weight.
        for weight in missing.values():
            weight.requires_grad_(isinstance(weight, nn.Parameter))
        outputs = _outputs(model, pixels)
    # Autograd cannot follow a batch norm's statistics, and none of them goes unused.
    lacks_statistics = any(key.endswith("running_var") for key in missing)
    pooled, states = outputs.get("pooler_output"), outputs.get("last_hidden_state")
    is_one_vector = pooled is not None and pooled.squeeze().dim() == 1
    if is_one_vector and not (pooled.requires_grad or lacks_statistics):
        return "pooler"
    if lacks_statistics or (states is not None and states.requires_grad):
        raise InputError(
            f"The checkpoint of {name} lacks weights that its model needs ({first_few(missing)}), "
            "so its features would be random. Check that its config.json and its weights belong "
            "together, or choose another --encoder."
        )
    if states is None or states.dim() not in (3, 4):
        raise InputError(f"{name} gives no features of a whole photo. Choose another --encoder.")
    has_class_token = any(key.endswith(_CLASS_TOKENS) for key, _ in model.named_parameters())
    starts_with_it = has_class_token and states.dim() == 3
    return "mean" if may_average and not starts_with_it else "class_token"


def _outputs(model: Any, pixels: Tensor) -> Any:
    if model.config.model_type != "vit_mae":
        return model(pixel_values=pixels, return_dict=True)
    # It hides most patches at random even in evaluation, in the order that `noise` gives them.
    model.config.mask_ratio = 0.0
    order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=pixels.device)
    return model(pixel_values=pixels, noise=order.expand(len(pixels), -1), return_dict=True)
