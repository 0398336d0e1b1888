"""Making a `Space` from its YAML file, and checking all of it before any work starts.

The file is read once, into a `Document`. A run keeps the defaults that it began with, so
`fit_space` resolves that same document again.
"""

import logging
import math
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.errors import InputError, suggest
from data.prepare.catalog import FIRST_SET, PUBLIC_SETS
from data.store.stores import Stores
from models.architectures import look_for_architectures_in
from models.metrics.custom import find_metric
from models.metrics.registry import OBJECTIVES
from models.plugins import is_custom
from models.settings import Decoding, Parameters, Value
from search.record.description import flattened
from search.record.folder import RunFolder
from search.space import Asha, AutoFinalists, Finalists, ModelLimits, Plan, Space, import_folders_of
from search.space.aliases import content_with_paths
from search.space.auto import FITTED, auto_entries, filled_in
from search.space.data import Data, labelled_stores, read_data, standing_in
from search.space.decoding import DECODING_DEFAULTS, cut_short, read_decoding
from search.space.document import BadValueError, Document, Key, Origin
from search.space.fields import Fields
from search.space.fitting import Compute, TrainingSet, fitted_entries
from search.space.fitting_pretrained import note_time_needed, with_pretrained
from search.space.foreign import refuse_foreign_file
from search.space.parameters import ParameterSpace
from search.space.sections import AUTO
from search.space.values import means_auto, means_none, read_mapping, read_section, read_value

log = logging.getLogger(__name__)

# A wheel carries the spaces inside the package; a checkout has them at its top.
_PACKAGE = Path(__file__).parent.parent
_SHIPPED_SPACES = (_PACKAGE / "shipped_spaces", _PACKAGE.parent / "spaces")
_NO_BUDGET = Compute()

_MOST_GRID_CONFIGS = 10_000

_SECTIONS = ("asha", "finalists", "limits", "start_with", "parameters", "decoding")
_KEYS = ("data", *Plan.model_fields, *_SECTIONS)
_PLAN_DEFAULTS = Plan().model_dump() | {"trials": AUTO}


def load_space(origin: Origin, overrides: Sequence[str] = (), *, data: Data | None = None) -> Space:
    """Read a space under today's defaults. `overrides` are the `--set`s, and `data` is `--data`."""
    document = Document(_find(origin) if isinstance(origin, Path) else origin, overrides)
    refuse_foreign_file(document)
    for folder in import_folders_of(document.path):
        look_for_architectures_in(folder)
    return resolve(document, {}, data=data)


def default_space() -> Path:
    """The shipped spaces/auto.yaml, whatever the current folder holds."""
    return _shipped_folder() / "auto.yaml"


def fit_space(
    space: Space, stores: Stores | None, run: Path | None = None, compute: Compute = _NO_BUDGET
) -> Space:
    """The space as it acts on its stores with this `compute`, under the defaults of its `run`."""
    entries = auto_entries(space.document.content)
    is_open = ("parameters", "architecture") in entries
    if entries:
        absent = PUBLIC_SETS.get(next(iter(space.sources.values())), PUBLIC_SETS[FIRST_SET])
        data = TrainingSet.of(stores or absent)
        fitted = fitted_entries(data, compute, space.objective.judges_captions)
        if stores:
            named = list(map(str, space.parameters.choices_and_bounds("architecture")))
            fitted = with_pretrained(fitted, stores, compute, None if is_open else named)
        space = resolve(space.document, {FITTED: fitted}, data=space.data_flag)
    space = space.on(stores)
    if run and RunFolder(run).is_run:
        space = _as_run_began(space, stores, RunFolder(run))
    elif stores:
        _require_room_in_protocol(space, stores)
        if is_open and not space.has_pretrained:
            note_time_needed(stores, compute)
    return replace(space, has_time_budget=compute.seconds is not None)


def resolve(
    document: Document,
    defaults: Mapping[str, Any],
    *,
    data: Data | None = None,
    newer_parameters: Iterable[str] = (),
) -> Space:
    """Check a document, and fill in what it leaves out.

    Args:
        defaults: In the shape of `Space.defaults`. Today's apply where these have none.
        data: `--data`, which outranks the document's `data`.
        newer_parameters: Those that came after the run began. They are left out unless the
            document sets them, so that the run's files keep their columns.
    """
    with document.locating_errors():
        content = filled_in(content_with_paths(document), defaults.get(FITTED))
        architecture = defaults.get("parameters", {}).get("architecture", Parameters().architecture)
        fields = Fields.named_in(content.get("parameters"), architecture)
        fields = fields.without(newer_parameters, content.get("parameters"))
        in_space = read_data(content.get("data"))
        stores = labelled_stores(in_space, data, content.get("parameters"))
        _check_top_level(content, fields := fields.with_stores(stores))
        defaults = _defaults(fields, defaults)
        parameters = ParameterSpace.read(content["parameters"], fields, defaults["parameters"])
        if stores and isinstance(data, str):
            stores = standing_in(data, stores, parameters.choices_and_bounds("features"))
        finalists = _read_finalists(content.get("finalists", {}), defaults["finalists"])
        if isinstance(finalists, AutoFinalists) and not any(
            parameters.choices_and_bounds("max_epochs")
        ):
            finalists = None  # With no training, every seed gives the same model.
        whole_grid = finalists is not None and finalists.top == "all"
        if whole_grid and ("trials",) not in document.overridden:
            # The file's `trials` is for a search; only a flag shortens the grid.
            content.pop("trials", None)
        plan, has_auto_trials = _read_plan(content, parameters, whole_grid, defaults)
        return Space(
            document=document,
            data=in_space if isinstance(in_space, str) and not stores else None,
            stores=stores,
            data_flag=data,
            plan=plan,
            asha=_read_asha(content.get("asha", {}), defaults["asha"]),
            finalists=finalists,
            limits=_read_limits(content.get("limits")),
            start_with=_read_start_with(content.get("start_with"), parameters, document.overridden),
            parameters=parameters,
            decoding=read_decoding(content.get("decoding"), defaults["decoding"]),
            defaults=defaults,
            has_auto_trials=has_auto_trials,
        )


def _require_room_in_protocol(space: Space, stores: Stores) -> None:
    """Refuse a shipped space's `max_length`, which the user never chose, where it is too short."""
    is_shipped = any(space.path.resolve().parent == each.resolve() for each in _SHIPPED_SPACES)
    is_chosen = {("decoding",), ("decoding", "max_length")}.intersection(space.document.overridden)
    is_fixed = is_shipped and not is_chosen and AUTO not in space.decoding["max_length"]
    if is_fixed and (fault := cut_short(stores.first, space.max_length)):
        raise InputError(
            f"{space.path.name} keeps the max_length of its paper. {fault} Add "
            f"--set decoding.max_length=auto, or --set decoding.max_length={space.max_length} to "
            "keep it."
        )


def _as_run_began(space: Space, stores: Stores | None, folder: RunFolder) -> Space:
    """The space under the defaults that a run began with. Those that differ today are logged."""
    about = folder.description()
    newer = Parameters.model_fields.keys() - about.parameter_names
    defaults = space.defaults | about.defaults  # A run that began with no `auto` has none fitted.
    try:
        kept = resolve(space.document, defaults, data=space.data_flag, newer_parameters=newer)
    except InputError:  # The run is another search, which `open_run` then explains.
        return space
    kept = kept.on(stores)
    today, began = flattened(space.to_plain()), flattened(kept.to_plain())
    del today["start_with"]  # It only follows the parameters.
    if differing := [key for key in began if key in today and began[key] != today[key]]:
        listed = ", ".join(f"{key} {began[key]} (now {today[key]})" for key in differing)
        log.info("The run keeps the defaults that it began with: %s.", listed)
    return kept


def _defaults(fields: Fields, kept: Mapping[str, Any]) -> dict[str, Any]:
    """Today's default for every key, with those that are `kept` laid over them."""
    sections = {
        "asha": Asha().model_dump(),
        "finalists": Finalists().model_dump() | {AUTO: True},
        "parameters": fields.defaults(),
        "decoding": DECODING_DEFAULTS,
    }
    plan = {name: kept.get(name, default) for name, default in _PLAN_DEFAULTS.items()}
    defaults = plan | {name: section | kept.get(name, {}) for name, section in sections.items()}
    if FITTED in kept:
        defaults[FITTED] = kept[FITTED]
    if fields.labels:  # A store that was added to `data` must not be passed over in silence.
        defaults["parameters"]["features"] = list(fields.labels)
    return defaults


def _find(path: Path) -> Path:
    """`spaces/NAME.yaml` means the shipped space of that name, unless such a file is here."""
    if path.exists() or path.parts[:1] != ("spaces",):
        return path
    shipped = _shipped_folder()
    if (installed := shipped.joinpath(*path.parts[1:])).is_file():
        return installed
    files = sorted(file.relative_to(shipped) for file in shipped.rglob("*.yaml"))
    names = ", ".join(f"spaces/{file}" for file in files)
    raise InputError(f"{path} does not exist. Give your own file, or one of {names}.")


def _shipped_folder() -> Path:
    return next(folder for folder in _SHIPPED_SPACES if folder.is_dir())


def _check_top_level(content: dict[str, Any], fields: Fields) -> None:
    for section, names in (("parameters", fields.names), ("decoding", Decoding.model_fields)):
        for name in (content.keys() - _KEYS).intersection(names):
            raise BadValueError((name,), f"this key belongs under `{section}`: {section}.{name}.")
    read_mapping(content, _KEYS, ())
    if "parameters" not in content:
        raise BadValueError(("parameters",), "this section is missing. Add it.")


def _read_plan(
    content: dict[str, Any], parameters: ParameterSpace, whole_grid: bool, defaults: dict[str, Any]
) -> tuple[Plan, bool]:
    """The top-level settings, and whether `trials` is `auto`.

    A grid must be finite, and its size is the default for `trials`.
    """
    given = {name: content.get(name, defaults[name]) for name in Plan.model_fields}
    _check_objective(given["objective"])
    if is_auto := means_auto(given["trials"]):
        del given["trials"]
    plan = read_section(Plan, given, (), Plan().model_dump())
    if plan.sampler != "grid" and not whole_grid:
        return plan, is_auto
    if (size := parameters.count()) == math.inf:
        raise BadValueError(
            ("finalists", "top") if whole_grid else ("sampler",),
            "this grid is infinite, or too large to list. "
            "Give every range a `step`, or search it with the sampler tpe or random.",
        )
    if is_auto or "trials" not in content:
        plan = plan.model_copy(update={"trials": int(size)})
    if whole_grid and min(size, plan.trials) > _MOST_GRID_CONFIGS:
        raise BadValueError(
            ("finalists", "top"),
            f"`all` would train {min(size, plan.trials):,} configurations, over the limit of "
            f"{_MOST_GRID_CONFIGS:,}. List fewer values, or search them with a number for `top`.",
        )
    return plan, False


def _check_objective(raw: Any) -> None:
    key = ("objective",)
    if isinstance(raw, dict | list):
        raise BadValueError(key, "expected one metric's name, or module:function with no space.")
    try:
        if is_custom(str(raw)):
            find_metric(str(raw).strip())
        read_value(Plan, "objective", raw, key)
    except InputError as error:
        raise BadValueError(key, str(error)) from error
    except BadValueError as error:
        unknown = f"{raw!r} is not a known value. {suggest(raw, OBJECTIVES)}"
        hint = "Name a function of your own as module:function."
        raise BadValueError(key, f"{unknown} {hint}") from error


def _read_asha(raw: Any, defaults: dict[str, Any]) -> Asha | None:
    return None if means_none(raw) else read_section(Asha, raw, ("asha",), defaults)


def _read_finalists(raw: Any, defaults: dict[str, Any]) -> Finalists | None:
    """`defaults[AUTO]` says whether a space that gives neither `top` nor `seeds` means `auto`."""
    key = ("finalists",)
    if means_auto(raw) or (raw == {} and defaults[AUTO]):
        return read_section(AutoFinalists, {}, key, defaults)
    if means_none(raw):
        return None
    if not isinstance(raw, dict):
        raise BadValueError(key, "expected auto, none, or pairs such as {top: 3, seeds: 3}.")
    return read_section(Finalists, raw, key, defaults)


def _read_limits(raw: Any) -> ModelLimits:
    given = {} if means_none(raw) else read_mapping(raw, ModelLimits.model_fields, ("limits",))
    values = {
        name: read_value(ModelLimits, name, value, ("limits", name))
        for name, value in given.items()
        if not means_none(value)
    }
    return ModelLimits.model_validate(values)


def _read_start_with(
    raw: Any, parameters: ParameterSpace, overridden: Sequence[Key]
) -> tuple[dict[str, Value], ...]:
    """The configurations to try first. Each may be partial, and must lie within the space."""
    entries = [] if means_none(raw) else raw if isinstance(raw, list) else [raw]
    is_from_flag = any(key[0] == "start_with" for key in overridden)
    changed = {key[1] for key in overridden if key[0] == "parameters" and len(key) > 1}
    starts = []
    for index, entry in enumerate(entries):
        wanted = {}
        for name, given in parameters.fields.read_names(entry, ("start_with", index)).items():
            value = parameters.fields.read_for_any(name, given, key := ("start_with", index, name))
            if any(value in leaf for leaf in parameters.leaves(name)):
                wanted[name] = value
            elif is_from_flag or name not in changed:  # A --set outranks the file's start_with.
                raise BadValueError(
                    key, f"{value} is outside the space. Add it to parameters.{name}, or drop it."
                )
        if parameters.draw_matching(wanted, random.Random(0)) is None:
            problem = "these values never occur together. Check them against same_as, by and when."
            raise BadValueError(("start_with", index), problem)
        starts.append(wanted)
    return tuple(starts)
