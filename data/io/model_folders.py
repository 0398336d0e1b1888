"""The files of a Hugging Face model in a local folder."""

from pathlib import Path

from data.io.files import digest_of

# The patterns leave out hidden files, such as the ._ twins that macOS writes on other disks.
_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json", "[!.]*.index.json")


def weight_files(folder: Path) -> list[Path]:
    """The files with its weights, in order. A trainer's pickled arguments are not among them."""
    files = (file for file in folder.glob("[!.]*") if file.suffix in (".safetensors", ".bin"))
    return sorted(file for file in files if file.name != "training_args.bin")


def weight_digests(folder: Path) -> list[str]:
    return [digest_of(file) for file in weight_files(folder)]


def has_weights(folder: Path, digests: list[str]) -> bool:
    """Whether the folder has weights, and each of its files of them has one of these digests."""
    found = weight_digests(folder)
    return bool(found) and set(found) <= set(digests)


def settings_files(folder: Path) -> list[Path]:
    """The JSON files that describe the network and its preprocessing."""
    return [file for pattern in _SETTINGS for file in folder.glob(pattern)]
