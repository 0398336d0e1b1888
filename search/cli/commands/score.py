"""`captune score`: score a COCO results file against any caption source."""

import json
from argparse import Namespace
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from data.errors import InputError, counted, first_few
from data.names import NameIndex
from data.sources import read_captions
from data.sources.caption_set import CaptionedImage, ReadOptions
from data.sources.coco import read_results
from data.tokens import tokenize
from models.scoring import score_captions, vocabulary_used
from models.scoring.meteor import Meteor
from models.scoring.ptb import require_ptb, tokenize_ptb
from search.report.console import note, say, score_table


def main(arguments: Namespace) -> None:
    if arguments.tokenizer == "ptb":
        require_ptb()
    results = read_results(arguments.results, arguments.encoding)
    known = read_captions(arguments.references, ReadOptions.from_flags(arguments)).images
    images = _images_of(results, known, arguments.results, arguments.references)
    texts = [*results.values(), *(caption for image in images for caption in image.captions)]
    sentences = iter(tokenize_ptb(texts) if arguments.tokenizer == "ptb" else map(tokenize, texts))
    captions = list(islice(sentences, len(results)))
    references = [list(filter(None, islice(sentences, len(image.captions)))) for image in images]
    if bare := [image.name for image, given in zip(images, references, strict=True) if not given]:
        raise InputError(
            f"{arguments.references} has no caption with words in it for {first_few(bare)}. "
            "Add references, or leave those images out of the results."
        )
    if len(captions) == 1:
        note("CIDEr weighs words by how few images have them, so with one image it is always 0.")
    with Meteor() as meteor:
        scores = (score_captions(captions, references) | meteor.score(captions, references)).corpus
    if arguments.vocabulary_size:
        scores |= vocabulary_used(captions, arguments.vocabulary_size).corpus
    say(json.dumps(scores) if arguments.json else score_table({"": scores}))


def _images_of(
    image_ids: Iterable[str], images: list[CaptionedImage], results: Path, references: Path
) -> list[CaptionedImage]:
    """The reference image for each result, found by its id or else by its file name."""
    by_id = {image.source_id: position for position, image in enumerate(images)}
    by_name = NameIndex(image.name for image in images)
    owners: dict[int, str] = {}
    unknown = []
    for image_id in image_ids:
        position = by_id.get(image_id, by_name.find(image_id))
        if position is None:
            unknown.append(image_id)
        elif owners.setdefault(position, image_id) != image_id:
            raise InputError(
                f"In {results}, {owners[position]} and {image_id} are the same image. "
                "Keep one caption for each image."
            )
    if unknown:
        raise InputError(
            f"{references} lacks {counted(len(unknown), 'image')} of {results}: "
            f"{first_few(unknown)}. Each image_id must be an id or a file name of the references, "
            f"such as {first_few(image.source_id or image.name for image in images[:2])}."
        )
    if len(owners) < len(images):
        note(f"Scoring the {len(owners):,} of {len(images):,} reference images that have a result.")
    return [images[position] for position in owners]
