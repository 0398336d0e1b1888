"""A search space: what to search, on which data, and how.

`document.py` parses the YAML file once, and `loading.py` resolves that into a `Space`.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from data.errors import InputError, first_few
from data.store.stores import UNLABELLED, Stores
from models.architectures import BUILT_IN, configure
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.registry import LOSS, OBJECTIVES, Metric
from models.plugins import code_hashes, custom_code_files, homes_of
from models.settings import Decoding, Parameters, Settings, Value
from search.record.distributions import Bounds, Choice
from search.record.state import PRETRAINED
from search.space.data import Data, named_data
from search.space.decoding import SHORTEST_AUTO, auto_length
from search.space.document import Document
from search.space.identity import Context
from search.space.parameters import ParameterSpace
from search.space.sections import AUTO, Asha, AutoFinalists, Finalists, ModelLimits, Plan
from search.space.values import bounds_of

__all__ = [
    "Asha",
    "AutoFinalists",
    "Finalists",
    "ModelLimits",
    "Plan",
    "Space",
    "import_folders_of",
]


@dataclass(frozen=True)
class Space:
    """A checked space, with every default filled in. It never changes."""

    document: Document
    """What it was resolved from."""
    data: str | None
    """The one store that the file names, if it does."""
    stores: Mapping[str, str]
    """The stores that `features` chooses among, by label, if there is such a parameter."""
    data_flag: Data | None
    """What `--data` gave, which outranks the file."""
    plan: Plan
    asha: Asha | None
    finalists: Finalists | None
    limits: ModelLimits
    start_with: tuple[Mapping[str, Value], ...]
    parameters: ParameterSpace
    decoding: Mapping[str, Choice]
    defaults: dict[str, Any]
    """What each key is where the file and the flags do not set it, in the shape of `to_plain`."""
    has_auto_trials: bool
    """Whether `trials` is `auto`, and so sets no limit under a time budget."""
    has_time_budget: bool = False
    """Whether the command that searches it has one. `fit_space` sets it."""
    auto_length: int = SHORTEST_AUTO
    """What `max_length: auto` stands for. `on` sets it from the stores."""

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def objective(self) -> Metric:
        return OBJECTIVES[self.plan.objective]

    @property
    def sources(self) -> dict[str, str]:
        """What to open for each store that a configuration can use, by label."""
        flag, folder = self.data_flag, self.path.parent
        if not self.stores:
            return {UNLABELLED: named_data(None if flag is None else str(flag), self.data, folder)}
        return {
            label: source if flag else named_data(None, source, folder)
            for label, source in self.stores.items()
            if label in self.parameters.choices_and_bounds("features")
        }

    @property
    def decodings(self) -> list[Decoding]:
        """Each distinct decoding option once, the plainest first."""
        return list(self._decodings)

    @property
    def trains_whole_grid(self) -> bool:
        """With `top: all` there is no search: every configuration is a finalist."""
        return self.finalists is not None and self.finalists.top == "all"

    @property
    def has_auto_finalists(self) -> bool:
        return isinstance(self.finalists, AutoFinalists)

    @cached_property
    def has_pretrained(self) -> bool:
        """Whether any configuration runs a store's vision-language model."""
        return PRETRAINED in self.parameters.choices_and_bounds("architecture")

    @cached_property
    def has_from_scratch(self) -> bool:
        """Whether any configuration has another architecture."""
        return self.parameters.choices_and_bounds("architecture") != [PRETRAINED]

    @property
    def runs_to_deadline(self) -> bool:
        """Whether new trials start for as long as the time lasts, and not just `plan.trials`."""
        return self.has_auto_trials and self.has_time_budget

    @cached_property
    def count(self) -> float:
        """The number of its distinct trainings, allowed or not."""
        return self.parameters.count()

    @cached_property
    def watched(self) -> Metric:
        """What ASHA ranks trials by: the objective, unless another is asked for and can serve."""
        asked = OBJECTIVES.get(self.asha.watch, self.objective) if self.asha else self.objective
        thresholds = self.parameters.choices_and_bounds("min_token_count") * self.has_from_scratch
        # Each store's vision-language model has a tokenizer of its own.
        models = list(self.stores or [UNLABELLED]) * self.has_pretrained
        vocabularies = map(ScoredUnder, [*thresholds, *models])
        return self.objective if why_not_comparable(asked, vocabularies) else asked

    @property
    def max_length(self) -> int:
        return max(option.max_length for option in self.decodings)

    @property
    def import_folders(self) -> list[Path]:
        """Where its custom modules are found, including folders that only `sys.path` names."""
        return list(dict.fromkeys([*import_folders_of(self.path), *homes_of(self._plugin_names)]))

    @property
    def custom_files(self) -> dict[Path, Path]:
        """The source files of its custom architectures and metric, by their paths as modules."""
        return custom_code_files(self._plugin_names, self.import_folders)

    @cached_property
    def code(self) -> dict[str, str]:
        """The hash of each of `custom_files`, as it was when first asked for."""
        return code_hashes(self._plugin_names, self.import_folders)

    @property
    def bounds(self) -> dict[str, list[Bounds]]:
        """What its custom architectures allow for each numeric parameter that varies."""
        every = self.parameters.fields.by_architecture
        custom = [kind for architecture, kind in every.items() if architecture not in BUILT_IN]
        found = {name: bounds_of(custom, name) for name in self.parameters.varying()}
        return {name: bounds for name, bounds in found.items() if bounds}

    def on(self, stores: Stores | None) -> "Space":
        """The space as it acts on `stores`: how long `auto` is, and which configurations are equal.

        None stands for data that is still to be downloaded, which has no grid.
        """
        with_grid = frozenset(label for label, store in (stores or {}).items() if store.grid)
        context = Context(with_grid, objective_is_loss=self.objective == LOSS)
        length = auto_length(stores.first) if stores else SHORTEST_AUTO
        parameters = replace(self.parameters, context=context)
        return replace(self, parameters=parameters, auto_length=length)

    def to_plain(self) -> dict[str, Any]:
        """The space with every default filled in. It is a valid space itself."""
        return {
            **({"data": dict(self.stores) or self.data} if self.stores or self.data else {}),
            **self.plan.model_dump() | ({"trials": AUTO} if self.runs_to_deadline else {}),
            "asha": _plain(self.asha),
            "finalists": AUTO if self.has_auto_finalists else _plain(self.finalists),
            **({"limits": self.limits.model_dump(exclude_none=True)} if self.limits.any else {}),
            "start_with": [dict(start) for start in self.start_with],
            "parameters": self.parameters.to_plain(),
            "decoding": {name: choice.to_plain() for name, choice in self._decoding.items()},
        }

    def only_configuration(self) -> Parameters:
        """The one configuration of a space that leaves no choice. Any other space is refused."""
        if self.count > 1:
            varying = self.parameters.varying()
            example = f"parameters.{varying[0]}={self.parameters.choices_and_bounds(varying[0])[0]}"
            raise InputError(
                f"{self.path} still leaves a choice of {first_few(varying, 8)}. Fix each, as in "
                f"--set {example}, or search them with `captune run`."
            )
        return configure(next(self.parameters.grid()).parameters)

    @property
    def _plugin_names(self) -> list[str]:
        """Its architectures and its objective, any of which may be custom."""
        return [*map(str, self.parameters.choices_and_bounds("architecture")), self.plan.objective]

    @property
    def _decoding(self) -> dict[str, Choice]:
        """`decoding`, with a number in place of `auto`."""
        lengths = (self.auto_length if n == AUTO else n for n in self.decoding["max_length"].values)
        return {**self.decoding, "max_length": Choice(tuple(dict.fromkeys(lengths)))}

    @cached_property
    def _decodings(self) -> tuple[Decoding, ...]:
        options = set()
        for values in itertools.product(*(choice.values for choice in self._decoding.values())):
            option = Decoding.model_validate(dict(zip(self.decoding, values, strict=True)))
            if option.beam_width == 1:  # Only a beam has a length penalty, and it never samples.
                options.add(option.model_copy(update={"length_penalty": 0.0}))
            elif option.temperature == 0:
                options.add(option)
        return tuple(sorted(options, key=lambda option: option.sort_key))


def import_folders_of(space: Path) -> list[Path]:
    """Where custom architectures and metrics are looked for."""
    return [Path.cwd(), space.resolve().parent]


def _plain(section: Settings | None) -> dict[str, Any] | str:
    return section.model_dump() if section else "none"
