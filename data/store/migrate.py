"""The versions of a store's format. docs/formats.md says what each holds."""

from typing import Any

STORE_VERSION = 3

# Version 1 had only the first tokenizer, and did not check its features.
_MISSING_IN_VERSION_1 = {"tokenizer": 1, "doubts": None}


def migrate_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that an older manifest lacks. Its `format_version` stays as it is."""
    # Version 2 did not look for twins, and said only in words which splits it had carved.
    told = str(content.get("understood"))
    carved = ["test", "val"] if "80/10/10" in told else ["val"] if "carved from" in told else []
    missing_in_version_2 = {"twins_left_out": None, "carved": carved}
    return _MISSING_IN_VERSION_1 | missing_in_version_2 | content | _naming_the_encoder(content)


def _naming_the_encoder(content: dict[str, Any]) -> dict[str, Any]:
    """`arguments` with --encoder, which version 2 left out for the default of its day."""
    match content:
        case {"arguments": [*given], "encoder": {"name": str(name)}} if "--encoder" not in given:
            return {"arguments": [*given, "--encoder", name]}
    return {}
