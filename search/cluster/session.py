"""Ray, started or joined, with the nodes that it has."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from models.hardware import usable_cores
from search.cluster.attached import joined_ray
from search.cluster.inspection import Inspection, inspect_node
from search.cluster.local import local_ray
from search.cluster.resources import Demand
from search.cluster.target import Joined, Private
from search.space import Space

if TYPE_CHECKING:  # Ray may be imported only once its switches are set.
    from search.cluster.capacity import Capacity

log = logging.getLogger(__name__)


@contextmanager
def session(
    target: Private | Joined, demand: Demand, space: Space | None = None
) -> Iterator[tuple[Path, "Capacity"]]:
    """Yields a scratch folder, and the room for trials."""
    tries_gpus = demand.gpus != 0
    if isinstance(target, Joined):
        here, ray_is_up = None, joined_ray(target.address, space)
    else:
        here = _hide_bad_cards(inspect_node(usable_cores(), torch.cuda.device_count(), tries_gpus))
        ray_is_up = local_ray(here.node.cores, here.node.gpu_count)
    with ray_is_up as scratch:
        import ray

        from search.cluster.capacity import Capacity
        from search.cluster.roster import Roster
        from search.cluster.supply import Supply

        if here:
            roster = Roster(tries_gpus, {ray.get_runtime_context().get_node_id(): here})
            yield scratch, Capacity(demand, roster, Supply(), "This machine")
        else:
            yield scratch, Capacity(demand, Roster(tries_gpus), Supply.of_this_cluster())


def _hide_bad_cards(here: Inspection) -> Inspection:
    """A Ray of our own can be started with the sound cards alone."""
    sound = [card for card in here.cards if not card.fault]
    if not (here.fault and sound):
        return here
    for card in here.cards:
        if card.fault:
            log.warning("%s The other cards go on without it.", card.complaint)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(card.id for card in sound)
    return Inspection.of(here.node.cores, len(sound), sound)
