"""Putting back the paths that a run's configs name by their aliases."""

from contextlib import suppress
from typing import Any

from data.errors import InputError
from data.io.aliases import aliases_in, with_paths
from search.record.folder import RunFolder
from search.space.document import BadValueError, Document


def content_with_paths(document: Document) -> dict[str, Any]:
    """The document's content, with each alias undone by the run beside it or by the cache."""
    if not aliases_in(document.content):
        return dict(document.content)
    known = None
    with suppress(InputError):  # The config may have left its run.
        known = RunFolder(document.path.parent).description().space
    content: dict[str, Any] = with_paths(document.content, known)
    parameters = content.get("parameters")
    for name, entry in parameters.items() if isinstance(parameters, dict) else ():
        if unknown := aliases_in(entry):
            raise BadValueError(
                ("parameters", name),
                f"{unknown[0]} stands for a path on the machine that wrote this config. "
                f"Give yours, as in --set parameters.{name}=PATH.",
            )
    return content
