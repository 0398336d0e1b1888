"""Finding an architecture by name, validating its parameters, and building its network."""

import inspect
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError, create_model

from data.errors import InputError, first_problem, require_extra, suggest
from data.io.files import holder_of
from data.prepare.command import how_to_add_a_grid
from data.store.encoder import Encoder
from data.store.reader import Store
from data.store.vocabulary import Tokenizer, Vocabulary
from models.architectures.attention import Attention
from models.architectures.pretrained import Pretrained
from models.architectures.recurrent import InitInject, Merge, ParInject, PreInject
from models.architectures.transformer import Transformer
from models.base_model import NEEDED_BY, Base
from models.global_state import contained, folder_of, import_contained
from models.network import ModelSpec, Network
from models.plugins import is_custom, refuse_foreign_code
from models.settings import Options, Parameters, Value
from models.subwords import Subwords

FROM_SCRATCH: dict[str, type[Network]] = {
    "pre_inject": PreInject,
    "par_inject": ParInject,
    "merge": Merge,
    "init_inject": InitInject,
    "attention": Attention,
    "transformer": Transformer,
}
BUILT_IN = FROM_SCRATCH | {"pretrained": Pretrained}


def find_architecture(name: str, *, trust_code: bool = False) -> type[Network]:
    """A built-in architecture, or a custom one, named as `your.module:Class`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    module_name, _, class_name = name.partition(":")
    if not module_name or not class_name:
        raise InputError(
            f"'{name}' is not an architecture. {suggest(name, BUILT_IN)} "
            "Name one of your own as your.module:Class."
        )
    found = import_contained(name, trust_code=trust_code)
    if not (inspect.isclass(found) and issubclass(found, Network)) or inspect.isabstract(found):
        raise InputError(
            f"'{name}' must be a subclass of captune.Captioner that defines `start`, "
            "or of captune.Network that defines `look` and `logits`."
        )
    return found


def look_for_architectures_in(folder: Path, *, trust_code: bool = False) -> None:
    """Let modules be imported from `folder`, unless it is in an untrusted run or model."""
    # Last on the path, so that a user's models.py cannot stand in for an installed package.
    if str(folder) not in sys.path and (trust_code or not holder_of(folder)):
        sys.path.append(str(folder))


def import_architecture(name: str, folder: Path, trust_code: bool) -> None:
    """Import the architecture that the model in `folder` names, if that is safe or trusted."""
    # The folder around a model is its run's, unless it is where the user works.
    is_in_a_run = folder.name == "model" and not Path.cwd().is_relative_to(folder.parent)
    outermost = folder.parent if is_in_a_run or holder_of(folder.parent) else folder
    look_for_architectures_in(Path.cwd(), trust_code=trust_code)
    if trust_code:
        for place in (folder, outermost):
            look_for_architectures_in(place, trust_code=True)
    elif is_custom(name):
        refuse_foreign_code(name.partition(":")[0], handed_over=[folder, outermost])
    find_architecture(name, trust_code=trust_code)


def configure(values: Mapping[str, Value]) -> Parameters:
    """A configuration from flat values, as spaces and journals hold them, with defaults added."""
    architecture = str(values.get("architecture", Parameters().architecture))
    try:
        return parameters_of(architecture).model_validate(dict(values))
    except ValidationError as error:
        raise InputError(
            f"The parameters do not fit {architecture} ({first_problem(error)}). "
            "Check them against that class's Options."
        ) from error


def parameters_of(architecture: str) -> type[Parameters]:
    """The class of an architecture's configurations."""
    return with_options_of(find_architecture(architecture))


@cache
def with_options_of(network: type[Network]) -> type[Parameters]:
    """`Parameters`, plus the `Options` of `network` and of each of its base classes."""
    inner = (vars(base).get("Options") for base in network.__mro__)
    declared = [kind for kind in inner if inspect.isclass(kind) and issubclass(kind, Options)]
    for options in declared:
        _check_options(options)
    # A class that inherits another's Options already brings it along.
    bases: list[Any] = [
        kind
        for kind in dict.fromkeys(declared)
        if not any(other is not kind and issubclass(other, kind) for other in declared)
    ]
    trainers = Pretrained.Parameters if issubclass(network, Pretrained) else Parameters
    return create_model(f"{network.__name__}Parameters", __base__=(*bases, trainers))


def tokenizer_of(parameters: Parameters, store: Store) -> Tokenizer:
    """The architecture's tokenizer: a vocabulary of the store's words, or its base model's own."""
    if not find_architecture(parameters.architecture).has_base:
        return Vocabulary.from_store(store, parameters.min_token_count)
    require_fitting_features(parameters, store)
    return Subwords.from_store(store)


def vocabulary_size(parameters: Parameters, store: Store) -> int:
    """The size of that tokenizer, without building it."""
    language = store.manifest.encoder.language_model
    if language and find_architecture(parameters.architecture).has_base:
        return language.vocabulary_size
    return Vocabulary.size_at(store, parameters.min_token_count)


def spec_for(parameters: Parameters, encoder: Encoder, vocabulary_size: int) -> ModelSpec:
    """What a network is built from. It includes the encoder's grid if it can use one.

    A network with a base model takes its vocabulary from that, which is the encoder.
    """
    kind = find_architecture(parameters.architecture)
    grid = None if kind.grid_use(parameters) == "none" else encoder.grid
    if kind.has_base and (language := encoder.language_model):
        size, base = language.vocabulary_size, Base.of(encoder)
        return ModelSpec(parameters, encoder.feature_size, size, grid, base)
    return ModelSpec(parameters, encoder.feature_size, vocabulary_size, grid)


def require_fitting_features(parameters: Parameters, store: Store) -> None:
    """Refuse a store that lacks what the architecture needs: a grid, or a base model."""
    kind, encoder = find_architecture(parameters.architecture), store.manifest.encoder
    if kind.has_base:
        if encoder.language_model is None:
            raise InputError(
                f"{parameters.architecture} fine-tunes the vision-language model that a store was "
                f"prepared with, and {store.path} was not prepared with one. Prepare its photos "
                "again with one, such as --encoder HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        require_extra("hf", NEEDED_BY)
    use = kind.grid_use(parameters)
    if use == "required" and store.grid is None:
        raise InputError(
            f"{parameters.architecture} needs a grid of patch features, but {store.path} has one "
            f"vector for each image. {how_to_add_a_grid(store)}"
        )


def build_network(spec: ModelSpec) -> Network:
    """A network with arbitrary weights, which the caller then fills or loads."""
    kind = find_architecture(name := spec.parameters.architecture)
    with contained(folder_of(name)):
        return kind(spec)


def _check_options(options: type[Options]) -> None:
    for name, field in options.model_fields.items():
        where = f"{options.__module__}:{options.__qualname__}"
        if name in Parameters.model_fields:
            raise InputError(f"{where} declares `{name}`, which is the trainer's. Rename it.")
        if type(field.default) not in get_args(Value):
            raise InputError(
                f"{where} must give `{name}` a default that is a number, a text or a bool."
            )
