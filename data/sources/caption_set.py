"""What every caption reader returns."""

from dataclasses import dataclass, field

from data.store import Split


@dataclass
class CaptionedImage:
    name: str
    captions: list[str] = field(default_factory=list)
    split: Split | None = None
    source_id: str | None = None
    """The id by which a results file may refer to the image, where the source gives one."""


@dataclass
class CaptionSet:
    form: str
    """The kind of source, in words for the user."""
    images: list[CaptionedImage]
