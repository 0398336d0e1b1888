"""A search space: reading and checking its YAML, before any work starts."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from data.errors import InputError, first_few
from models.architectures import look_for_architectures_in
from models.history import Epoch
from models.scoring import Objective, merit
from models.settings import Count, Decoding, Parameters, Settings, Value
from search.space.dimensions import NAMES, Choice, read_choice
from search.space.document import BadValueError, Document, Key
from search.space.parameter_space import ParameterSpace
from search.space.values import Section, means_none, read_mapping, read_section, read_value

DEFAULT_TRIALS = 40
_TIE_BREAK = 1e-9

# A wheel carries the spaces inside the package; a checkout has them at its top.
_PACKAGE = Path(__file__).parent.parent
_SHIPPED_SPACES = (_PACKAGE / "shipped_spaces", _PACKAGE.parent / "spaces")


class Asha(Settings):
    min_epochs: Count = 1
    reduction_factor: Annotated[int, Field(ge=2)] = 4
    watch: Literal["objective", "loss"] = "objective"


class Finalists(Settings):
    top: Count | Literal["all"] = 3
    seeds: Count = 3


class Plan(Settings):
    objective: Objective = "cider"
    trials: Count = DEFAULT_TRIALS
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    startup_trials: Count = 4


_KEYS = ("data", *Plan.model_fields, "asha", "finalists", "start_with", "parameters", "decoding")


@dataclass(frozen=True)
class Space:
    path: Path
    data: str | None
    plan: Plan
    asha: Asha | None
    finalists: Finalists | None
    start_with: list[dict[str, Value]]
    parameters: ParameterSpace
    decoding: dict[str, Choice]

    @property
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
    def watches_loss(self) -> bool:
        """Losses cannot be compared across vocabularies, so there the objective stands in."""
        one_vocabulary = len(self.parameters.landmarks("min_token_count")) == 1
        return self.asha is not None and self.asha.watch == "loss" and one_vocabulary

    def early_merit(self, epoch: Epoch) -> float:
        """What a trial is judged by before it completes. More is better."""
        if self.watches_loss:
            return -epoch.val_loss
        # Models that have learnt nothing yet write the same captions, and ASHA lets ties pass.
        return merit(self.plan.objective, epoch.objective) - _TIE_BREAK * epoch.val_loss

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
        return _import_folders(self.path)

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

    def defaults(self) -> dict[str, Any]:
        """`to_plain` of a space that sets nothing."""
        nothing = ParameterSpace({}), _read_decoding(None)
        return Space(self.path, None, Plan(), Asha(), Finalists(), [], *nothing).to_plain()

    def only_configuration(self) -> Parameters:
        if self.parameters.count() > 1:
            varying = self.parameters.varying()
            example = f"parameters.{varying[0]}={self.parameters.landmarks(varying[0])[0]}"
            raise InputError(
                f"{self.path} still leaves a choice of {first_few(varying, 8)}. Fix each, as in "
                f"--set {example}, or search them with `captune run`."
            )
        return Parameters.model_validate(next(self.parameters.grid()).parameters)


def load_space(path: Path, overrides: Sequence[str] = ()) -> Space:
    document = Document(_find(path), overrides)
    for folder in _import_folders(document.path):
        look_for_architectures_in(folder)
    with document.locating_errors():
        content = _read_top_level(document.content)
        parameters = ParameterSpace(content["parameters"])
        finalists = _read_optional(Finalists, content, "finalists")
        whole_grid = finalists is not None and finalists.top == "all"
        if whole_grid and ("trials",) not in document.overridden:
            content.pop("trials", None)  # It was set for a search. Only a flag cuts the grid short.
        return Space(
            path=document.path,
            data=_read_data(content.get("data")),
            plan=_read_plan(content, parameters, whole_grid),
            asha=_read_optional(Asha, content, "asha"),
            finalists=finalists,
            start_with=_read_start_with(content.get("start_with"), parameters, document.overridden),
            parameters=parameters,
            decoding=_read_decoding(content.get("decoding")),
        )


def _find(path: Path) -> Path:
    if path.exists() or path.parts[:1] != ("spaces",):
        return path
    shipped = next(folder for folder in _SHIPPED_SPACES if folder.is_dir())
    if (installed := shipped.joinpath(*path.parts[1:])).is_file():
        return installed
    names = ", ".join(f"spaces/{file.name}" for file in sorted(shipped.glob("*.yaml")))
    raise InputError(f"{path} does not exist. Give your own file, or one of {names}.")


def _import_folders(space: Path) -> list[Path]:
    return [Path.cwd(), space.resolve().parent]


def _read_top_level(content: dict[str, Any]) -> dict[str, Any]:
    for section, names in (("parameters", NAMES), ("decoding", Decoding.model_fields)):
        for name in content.keys() & names:
            raise BadValueError((name,), f"this key belongs under `{section}`: {section}.{name}.")
    read_mapping(content, _KEYS, ())
    if "parameters" not in content:
        raise BadValueError(("parameters",), "this section is missing. Add it.")
    return content


def _read_data(raw: Any) -> str | None:
    if isinstance(raw, dict | list):
        raise BadValueError(("data",), "expected one store's path, or one data set's name.")
    return None if raw is None else str(raw)


def _read_plan(content: dict[str, Any], parameters: ParameterSpace, whole_grid: bool) -> Plan:
    plan = read_section(Plan, {k: v for k, v in content.items() if k in Plan.model_fields}, ())
    if plan.sampler != "grid" and not whole_grid:
        return plan
    if (size := parameters.count()) == math.inf:
        raise BadValueError(
            ("finalists", "top") if whole_grid else ("sampler",),
            "this grid has no end, or is too large to walk. "
            "Give every range a `step`, or search it with the sampler tpe or random.",
        )
    return plan if "trials" in content else plan.model_copy(update={"trials": int(size)})


def _read_optional(kind: type[Section], content: dict[str, Any], name: str) -> Section | None:
    raw = content.get(name, {})
    return None if means_none(raw) else read_section(kind, raw, (name,))


def _read_start_with(
    raw: Any, parameters: ParameterSpace, overridden: Sequence[Key]
) -> list[dict[str, Value]]:
    entries = [] if means_none(raw) else raw if isinstance(raw, list) else [raw]
    typed_now = any(key[0] == "start_with" for key in overridden)
    changed = {key[1] for key in overridden if key[0] == "parameters" and len(key) > 1}
    starts = []
    for index, entry in enumerate(entries):
        wanted = {}
        for name, given in read_mapping(entry, NAMES, ("start_with", index)).items():
            value = read_value(Parameters, name, given, key := ("start_with", index, name))
            if any(value in leaf for leaf in parameters.leaves(name)):
                wanted[name] = value
            elif typed_now or name not in changed:  # A --set outranks the file's starting points.
                raise BadValueError(
                    key, f"{value} is outside the space. Add it to parameters.{name}, or drop it."
                )
        if parameters.draw_matching(wanted, random.Random(0)) is None:
            raise BadValueError(
                ("start_with", index),
                "these values never occur together. Check them against same_as, by and when.",
            )
        starts.append(wanted)
    return starts


def _read_decoding(raw: Any) -> dict[str, Choice]:
    given = read_mapping(raw, Decoding.model_fields, ("decoding",))
    choices = {
        name: read_choice(Decoding, name, given.get(name, field.default), ("decoding", name))
        for name, field in Decoding.model_fields.items()
    }
    temperatures, widths = choices["temperature"], choices["beam_width"]
    if 1 not in widths and temperatures.values != [0]:
        raise BadValueError(
            ("decoding", "temperature"),
            "a temperature above 0 samples, which needs width 1. Add 1 to beam_width.",
        )
    if 0 not in temperatures and widths.values != [1]:
        raise BadValueError(
            ("decoding", "beam_width"),
            "a beam wider than 1 does not sample, so it needs temperature 0. Add 0 to temperature.",
        )
    return choices


def _decoding_options(choices: dict[str, Choice]) -> list[Decoding]:
    """Each distinct option once, the plainest first so that it wins a tie."""
    options = set()
    for values in itertools.product(*(choice.values for choice in choices.values())):
        option = Decoding.model_validate(dict(zip(choices, values, strict=True)))
        if option.beam_width == 1:
            options.add(option.model_copy(update={"length_penalty": 0.0}))
        elif option.temperature == 0:
            options.add(option)
    return sorted(options, key=lambda option: tuple(option.model_dump().values()))
