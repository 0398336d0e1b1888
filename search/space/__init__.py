"""A search space, as `loading.py` makes it from a YAML file."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from data.errors import InputError, first_few
from models.architectures import configure
from models.own_code import code_hashes, users_files
from models.scoring.metrics import OBJECTIVES, Metric
from models.settings import Decoding, Parameters, Value
from search.space.dimensions import Choice
from search.space.parameter_space import ParameterSpace, Point
from search.space.sections import Asha, Finalists, Plan

__all__ = ["Asha", "Finalists", "Plan", "Space", "import_folders_of"]


@dataclass(frozen=True)
class Space:
    path: Path
    overrides: tuple[str, ...]
    data: str | None
    plan: Plan
    asha: Asha | None
    finalists: Finalists | None
    start_with: list[dict[str, Value]]
    parameters: ParameterSpace
    decoding: dict[str, Choice]
    defaults: dict[str, Any]
    """What each key is where the file and the flags do not set it, in the shape of `to_plain`."""

    @property
    def objective(self) -> Metric:
        return OBJECTIVES[self.plan.objective]

    @cached_property
    def decodings(self) -> list[Decoding]:
        return _decoding_options(self.decoding)

    @property
    def trains_whole_grid(self) -> bool:
        """With `top: all` there is no search: every grid point is a finalist."""
        return self.finalists is not None and self.finalists.top == "all"

    @cached_property
    def planned(self) -> int:
        """How many configurations are to be tried."""
        return int(min(self.plan.trials, self.parameters.count()))

    @cached_property
    def whole_grid(self) -> dict[int, Point]:
        """The finalists of `top: all`, by their trial numbers."""
        points = itertools.islice(self.parameters.distinct_points(), self.planned)
        return dict(enumerate(points, start=1))

    @property
    def has_one_vocabulary(self) -> bool:
        return len(self.parameters.landmarks("min_token_count")) == 1

    @cached_property
    def watched(self) -> Metric:
        """What ASHA ranks trials by: the objective, unless another is asked for and can serve."""
        asked = OBJECTIVES.get(self.asha.watch, self.objective) if self.asha else self.objective
        return asked if asked.judges_captions or self.has_one_vocabulary else self.objective

    @property
    def retrainings(self) -> int:
        if self.finalists is None:
            return 0
        top = self.planned if self.finalists.top == "all" else min(self.finalists.top, self.planned)
        return top * self.finalists.seeds

    @property
    def max_length(self) -> int:
        return max(option.max_length for option in self.decodings)

    @property
    def import_folders(self) -> list[Path]:
        return import_folders_of(self.path)

    @property
    def own_files(self) -> dict[Path, Path]:
        """The code of the user's own architectures, by its path among importable modules."""
        return users_files(map(str, self.parameters.landmarks("architecture")), self.import_folders)

    @cached_property
    def code(self) -> dict[str, str]:
        architectures = map(str, self.parameters.landmarks("architecture"))
        return code_hashes(architectures, self.import_folders)

    def to_plain(self) -> dict[str, Any]:
        """The space with every default filled in. It is a valid space itself."""
        return {
            **({"data": self.data} if self.data else {}),
            **self.plan.model_dump(),
            "asha": self.asha.model_dump() if self.asha else "none",
            "finalists": self.finalists.model_dump() if self.finalists else "none",
            "start_with": self.start_with,
            "parameters": self.parameters.to_plain(),
            "decoding": {name: choice.to_plain() for name, choice in self.decoding.items()},
        }

    def only_configuration(self) -> Parameters:
        if self.parameters.count() > 1:
            varying = self.parameters.varying()
            example = f"parameters.{varying[0]}={self.parameters.landmarks(varying[0])[0]}"
            raise InputError(
                f"{self.path} still leaves a choice of {first_few(varying, 8)}. Fix each, as in "
                f"--set {example}, or search them with `captune run`."
            )
        return configure(next(self.parameters.grid()).parameters)


def import_folders_of(space: Path) -> list[Path]:
    """Where a user's own architectures are looked for."""
    return [Path.cwd(), space.resolve().parent]


def _decoding_options(choices: dict[str, Choice]) -> list[Decoding]:
    """Each distinct option once, the plainest first."""
    options = set()
    for values in itertools.product(*(choice.values for choice in choices.values())):
        option = Decoding.model_validate(dict(zip(choices, values, strict=True)))
        if option.beam_width == 1:
            options.add(option.model_copy(update={"length_penalty": 0.0}))
        elif option.temperature == 0:
            options.add(option)
    return sorted(options, key=lambda option: option.sort_key)
