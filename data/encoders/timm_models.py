"""Encoders from timm."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from timm.models import get_arch_pretrained_cfgs, get_pretrained_cfg
from torch import Tensor

from data.encoders.backbone import Backbone, Preprocessing, fetch_network, unknown_encoder_error
from data.encoders.hub import commit_of
from data.errors import InputError, first_few


def from_timm(
    name: str, revision: str | None, weights: Path | None, recorded: Preprocessing
) -> Backbone:
    """Build a timm model's backbone. Given `weights`, it downloads none: the caller loads them."""
    model = name.removeprefix("timm/").removeprefix("timm:")
    known = timm.list_pretrained()
    if not timm.is_model(model) or ("." in model and model not in known):
        raise unknown_encoder_error(name, [*known, *timm.list_models()])
    settings = dict(recorded)
    # Which weights a name without a tag stands for changes between versions of timm.
    if f"{model}.{(recipe := settings.pop('recipe', None))}" in known:
        model = f"{model}.{recipe}"
    if weights and not recorded and "." not in model:
        _require_one_normalisation(model, weights)
    published = get_pretrained_cfg(model)
    repository = published.hf_hub_id if published and not weights else None
    if revision and not repository:
        raise InputError(f"The weights of {name} are not the hub's. Leave out @{revision}.")
    overlay = {"hf_hub_id": f"{repository}@{revision}"} if revision else None
    create = partial(timm.create_model, pretrained_cfg_overlay=overlay, num_classes=0)
    network = fetch_network(name, lambda: create(model, pretrained=weights is None))
    settings = resolve_model_data_config(network) | settings
    head = network.pretrained_cfg["classifier"] or ()
    return Backbone(
        network,
        create_transform(**settings),
        settings | {"recipe": network.pretrained_cfg.get("tag")},
        classifier=(head,) if isinstance(head, str) else head,
        with_states=partial(_with_states, network),
        extra_tokens=getattr(network, "num_prefix_tokens", 0),
        revision=commit_of(repository, revision) if repository else None,
    )


def _require_one_normalisation(architecture: str, weights: Path) -> None:
    """Refuse a weights file if the architecture's name does not say how to normalise photos."""
    published = get_arch_pretrained_cfgs(architecture)
    examples = {(tuple(c.mean), tuple(c.std)): name for name, c in reversed(published.items())}
    if len(examples) > 1:
        raise InputError(
            f"{weights} does not say its preprocessing, and the published weights of "
            f"{architecture} differ in theirs. Give --encoder the full name of those that it is, "
            f"or was trained from, such as {first_few(sorted(examples.values()))}."
        )
    if not examples:
        raise InputError(
            f"Neither {weights} nor timm says how photos are preprocessed for {architecture}. "
            "Compute the features yourself, and give them with --features."
        )


def _with_states(network: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
    states = network.forward_features(pixels)
    # A model with several branches gives them all, with the coarsest last.
    return network.forward_head(states), states if isinstance(states, Tensor) else states[-1]
