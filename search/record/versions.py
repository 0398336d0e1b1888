"""The versions that a run depends on. Only the standard library is used, so it runs anywhere."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata

# Results, or the messages between nodes, depend on these.
_MUST_MATCH = ("ray", "torch", "optuna", "pyarrow", "numpy", "pycocoevalcap", "pydantic")


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in ("captune", *_MUST_MATCH):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def changed_versions(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """As in 'torch 2.14.1 to 2.15.0', or nothing. One that only one side has is no change."""
    shared = (name for name in now if name in before and before[name] != now[name])
    return ", ".join(f"{name} {before[name]} to {now[name]}" for name in shared)


def mismatch(node: str, theirs: Mapping[str, str], ours: Mapping[str, str]) -> str | None:
    """What to tell the user about a node whose libraries differ. A build's tag does not count."""
    differences = [
        f"{name} {theirs.get(name, 'missing')} there, {ours.get(name, 'missing')} here"
        for name in _MUST_MATCH
        if theirs.get(name, "").partition("+")[0] != ours.get(name, "").partition("+")[0]
    ]
    if not differences:
        return None
    return (
        f"The versions on {node} differ from yours: {'; '.join(differences)}. Install yours there: "
        "with cluster.yaml, run `make lock` and then `ray up cluster.yaml`. Or pass --local."
    )
