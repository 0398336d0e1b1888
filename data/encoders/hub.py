"""Revisions of models on the Hugging Face hub, which timm's weights come from too."""

from pathlib import Path

from huggingface_hub import constants


def split_revision(name: str) -> tuple[str, str | None]:
    """The two parts of `NAME@REVISION`. A folder's name is left whole."""
    model, _, revision = name.rpartition("@")
    return (model, revision or None) if model and not Path(name).is_dir() else (name, None)


def commit_of(repository: str, revision: str | None) -> str | None:
    """The commit that was just loaded for a branch, a tag or a commit, or by default for `main`.

    The hub's cache notes it with each download, so this needs no network.
    """
    cached = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    reference = cached / "refs" / (revision or "main")
    return reference.read_text().strip() if reference.is_file() else revision
