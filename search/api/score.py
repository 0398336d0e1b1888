"""`score`: a COCO results file against any caption source."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

from data.captions import read_captions
from data.captions.caption_set import CaptionedImage, ReadOptions
from data.captions.results import Results, read_named_results
from data.errors import InputError, counted, first_few
from data.store.reader import Store, is_store
from data.store.tokenizer import VERSION, tokenizer_for
from models.metrics import score_captions, vocabulary_used
from models.metrics.java import Meteor, require_ptb, tokenize_ptb
from models.metrics.scores import Sentence
from search.api.arguments import Count, File, KeyedBy, Tokenizer
from search.console.output import note


def score(
    results: File,
    references: File,
    *,
    tokenizer: Tokenizer = "words",
    vocabulary_size: Count | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    split_column: str | None = None,
    id_column: str | None = None,
    keyed_by: KeyedBy | None = None,
    encoding: str | None = None,
    match: str | None = None,
) -> dict[str, float]:
    """Score a file with a caption for each image against any caption source, or a store."""
    options = ReadOptions(
        image_column, caption_column, split_column, encoding, match, id_column, keyed_by
    )
    file, source = Path(results), Path(references)
    if tokenizer == "ptb":
        require_ptb()
    given = read_named_results(file, encoding)
    every = read_captions(source, options).images
    images = _reference_images(given, every, file, source, keyed_by)
    # Against a store, use the tokenizer of the models that were trained on it.
    version = Store(source).manifest.tokenizer if is_store(source) else VERSION
    whole_set = [caption for image in every for caption in image.captions]
    captions = tokenized(list(given.captions.values()), tokenizer, version, whole_set)
    texts = [caption for image in images for caption in image.captions]
    sentences = iter(tokenized(texts, tokenizer, version, whole_set))
    truths = [list(filter(None, islice(sentences, len(image.captions)))) for image in images]
    if bare := [image.name for image, truth in zip(images, truths, strict=True) if not truth]:
        raise InputError(
            f"{source} has no caption with words in it for {first_few(bare)}. "
            "Add references, or leave those images out of the results."
        )
    if len(captions) == 1:
        note("CIDEr weighs words by how few images have them, so with one image it is always 0.")
    with Meteor() as meteor:
        scores = (score_captions(captions, truths) | meteor.score(captions, truths)).corpus
    if vocabulary_size:
        scores |= vocabulary_used(captions, vocabulary_size).corpus
    return scores


def tokenized(
    texts: list[str], tokenizer: Tokenizer, version: int, whole_set: Collection[str] = ()
) -> list[Sentence]:
    """Cut texts into words, with PTB's tokenizer or with this `version` of captune's.

    `whole_set` has captions that show the language, where `texts` may be too few to.
    """
    if tokenizer == "ptb":
        return tokenize_ptb(texts, whole_set)
    return list(map(tokenizer_for(whole_set or texts, version), texts))


def _reference_images(
    given: Results,
    images: list[CaptionedImage],
    results: Path,
    references: Path,
    keyed_by: str | None,
) -> list[CaptionedImage]:
    """The reference image for each result."""
    keys, positions = given.captions, given.positions_in(images, keyed_by, results)
    if unknown := [key for key in keys if key not in positions]:
        raise InputError(
            f"{references} lacks {counted(len(unknown), 'image')} of {results}: "
            f"{first_few(unknown)}. Give each result an id of the references, or each a file "
            f"name, such as {first_few(image.source_id or image.name for image in images[:2])}."
        )
    if len(keys) < len(images):
        note(f"Scoring the {len(keys):,} of {len(images):,} reference images that have a result.")
    return [images[positions[key]] for key in keys]
