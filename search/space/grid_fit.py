"""Refusing a space that can draw a decoder which needs a grid on a store which has none."""

import json
import shlex
from typing import Any

from data.errors import InputError
from data.stores import Stores
from models.architectures import find_architecture, parameters_of, require_fitting_features
from models.settings import Parameters
from search.space import Space


def require_grids(space: Space, stores: Stores) -> None:
    corners = [_unvalidated(point.parameters) for point in space.parameters.corners()]
    misfits = {
        (corner.architecture, corner.features): refusal
        for corner in corners
        if (refusal := _refusal(corner, stores))
    }
    if misfits:
        first = next(iter(misfits.values()))
        raise InputError(first + _how_to_exclude(space, stores, corners, set(misfits)))


def require_no_grid(space: Space, label: str, name: str) -> None:
    """A set that is got by its name has none. Say so before it is downloaded and encoded."""
    for corner in (_unvalidated(point.parameters) for point in space.parameters.corners()):
        use = find_architecture(corner.architecture).grid_use(corner)
        if use == "required" and (len(space.sources) == 1 or corner.features == label):
            raise InputError(
                f"{corner.architecture} needs a grid of patch features, but {name} comes with one "
                f"vector for each image. To get the grid, run `captune prepare {name} --grid 3 "
                f"--out stores/{name}-grid`, and give that store as the data."
            )


def _unvalidated(values: dict[str, Any]) -> Parameters:
    """A corner whose sizes are not allowed still stands for smaller ones that are."""
    return parameters_of(values["architecture"]).model_construct(**values)


def _refusal(parameters: Parameters, stores: Stores) -> str | None:
    try:
        require_fitting_features(parameters, stores[parameters.features])
    except InputError as refusal:
        return str(refusal)
    return None


def _how_to_exclude(
    space: Space, stores: Stores, corners: list[Parameters], misfits: set[tuple[str, str]]
) -> str:
    if not (with_grid := [label for label, store in stores.items() if store.grid]):
        return ""
    drawn = {(corner.architecture, corner.features) for corner in corners} - misfits
    allowed = {
        architecture: [label for label in stores if (architecture, label) in drawn] or with_grid
        for architecture in map(str, space.parameters.landmarks("architecture"))
    }
    entries: dict[str, object] = {"features": {"by": "architecture"} | allowed}
    if isinstance(space.parameters.to_plain()["architecture"], dict):  # It may follow `features`.
        entries["architecture"] = list(allowed)
    flags = (
        f"--set {shlex.quote(f'parameters.{name}={json.dumps(entry, ensure_ascii=False)}')}"
        for name, entry in entries.items()
    )
    return f" Or keep that combination out of the search:\n{' '.join(flags)}"
