"""TensorBoard's view of a run, written event by event from the journal.

Tune's own logger drops conditional parameters from HParams, and adds a trial only when it ends.
TensorBoard opens its first two groups of tags, in alphabetical order, so the two that matter
most begin with 1 and 2.
"""

import base64
import io
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, islice, takewhile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from tensorboard.compat.proto.event_pb2 import Event as Record
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from data.io.ownership import delete, record_growing
from data.store.reader import Store
from models.settings import as_epochs
from search.console.output import demo_notice
from search.console.table import flattened
from search.record import journal
from search.record.outputs import EVENTS
from search.record.state import RunState
from search.record.summary import Gallery
from search.report.fonts import font_for
from search.space import Space
from search.tracking.tracker import Outcome

WIDTH, HEIGHT = 320, 320
"""Of a photo with its captions, in pixels."""

_PHOTO_HEIGHT, _MARGIN, _FONT_SIZE, _LINE_HEIGHT = 200, 6, 13, 16
_LINES_PER_CAPTION = 3
_NO_EFFECT = "n/a"
_TRAININGS_WITH_PHOTOS = 50
# HParams shows this many parameters, and as many metrics, until the user ticks more.
_VISIBLE_COLUMNS = 5
# A step is a whole number, so for a space with parts of an epoch it is a thousandth of one.
STEPS_FOR_PARTS = 1000


class TensorBoardLog:
    """Writes a run's events for TensorBoard, with a subfolder for each training.

    Making one deletes the earlier events in `folder`, so the caller replays the whole journal.
    """

    def __init__(self, folder: Path, space: Space, store: Store, *others: Store) -> None:
        """`others` are stores of the same photos, which may have thumbnails that `store` lacks."""
        self._folder, self._run_state = folder, RunState(space.objective)
        self._file_name = _file_name()
        self._curve = f"val/greedy_{space.plan.objective}"
        greedy = ", greedy" if space.objective.judges_captions else ""
        self._objective = f"validation {space.objective.label}{greedy}"
        self._references = dict(zip(store.image_names("val"), store.captions("val"), strict=True))
        thumbnails = (each.thumbnails("val") for each in (store, *others))
        self._photos = {name: jpeg for some in thumbnails for name, jpeg in some.items()}
        # The captions last drawn for each training, by image.
        self._drawn: dict[journal.Key, dict[str, str]] = {}
        self._best = -math.inf
        self._names, self._as_metrics = space.parameters.names, _parameters_shown_as_metrics(space)
        # An HParams column has one type, so one that may hold "n/a" or "none" is all text.
        always_set = filter(space.parameters.always_has_effect, self._names)
        self._numeric = {name for name in always_set if _is_numeric(space, name)}
        self._steps_per_epoch = steps_per_epoch(space)
        self._recorded: set[journal.Key] = set()
        folder.mkdir(exist_ok=True)
        delete(folder, EVENTS)
        record_growing(folder, EVENTS, [self._file_name])
        about = [text_pb("data", demo_notice())] if store.manifest.demo else []
        _append(folder / self._file_name, [self._schema(space), *about], time.time())

    def observe(self, *events: journal.Event) -> None:
        self._record_files({event.key for event in events})
        for event in events:
            self._write(event)

    def finish(self, outcome: Outcome) -> None:
        if outcome == "complete":
            _show_gallery(self._folder)

    def _write(self, event: journal.Event) -> None:
        self._run_state.apply(event)
        record = self._run_state[event.key]
        # Retrainings would repeat rows of the HParams table, unless they are all that there is.
        in_table = not event.repeat or not len(self._run_state)
        match event:
            case journal.TrialStarted():
                summaries = self._session_start(event) if in_table else []
            case journal.TrialTimed():
                summaries = []
            case journal.GuideMeasured():
                summaries = [
                    scalar_pb("2 loss/guide, on a few validation photos", event.loss),
                    scalar_pb("2 loss/training", event.train_loss),
                    scalar_pb("loss/train", event.train_loss),
                    scalar_pb("epochs", event.epoch),
                ]
            case journal.EpochEnded():
                summaries = self._epoch(event)
            case journal.TrialPaused():
                summaries = [scalar_pb("schedule/paused", 1), text_pb("pauses", "Paused.")]
            case journal.TrialPromoted():
                summaries = [
                    scalar_pb("schedule/paused", 0),
                    scalar_pb("schedule/promotions", len(record.promotions)),
                    text_pb("pauses", f"Promoted, up to epoch {event.until_epoch}."),
                ]
            case journal.TrialEnded():
                summaries = [_session_end(event)] if in_table else []
        if record.score is not None:
            summaries.append(scalar_pb("score", record.score))
        file = self._folder / event.key.file_name / self._file_name
        _append(file, summaries, event.time, self._step_at(record.progress))

    def _step_at(self, progress: float) -> int:
        return math.ceil(as_epochs(progress * self._steps_per_epoch))

    def _record_files(self, keys: set[journal.Key]) -> None:
        if new := sorted(keys - self._recorded):
            record_growing(self._folder, EVENTS, (f"{k.file_name}/{self._file_name}" for k in new))
            self._recorded |= keys

    def _schema(self, space: Space) -> Summary:
        """The columns of the HParams table: its parameters, and its metrics."""
        varying = space.parameters.varying()
        columns = []
        for name in sorted(self._names, key=lambda name: name not in varying):
            kind = api_pb2.DATA_TYPE_FLOAT64 if name in self._numeric else api_pb2.DATA_TYPE_STRING
            is_visible = name in varying and name not in self._as_metrics
            columns.append(api_pb2.HParamInfo(name=name, type=kind, differs=is_visible))
        tags = ["score", *self._as_metrics.values(), self._curve]
        tags += ["loss/val", "loss/train", "epochs"]
        tags += ["schedule/paused", "schedule/promotions"] if space.asha else []
        metrics = [api_pb2.MetricInfo(name=api_pb2.MetricName(tag=tag)) for tag in tags]
        experiment = api_pb2.Experiment(hparam_infos=columns, metric_infos=metrics)
        return _hparams_summary(metadata.EXPERIMENT_TAG, experiment=experiment)

    def _session_start(self, start: journal.TrialStarted) -> list[Summary]:
        """A training's row in the HParams table."""
        values = {name: start.parameters.get(name, _NO_EFFECT) for name in self._names}
        row = {name: v if name in self._numeric else str(v) for name, v in values.items()}
        session = hparams.hparams_pb(row, trial_id=start.key.file_name, start_time_secs=start.time)
        given = ((tag, start.parameters.get(name)) for name, tag in self._as_metrics.items())
        return [session, *(scalar_pb(tag, value) for tag, value in given if value is not None)]

    def _epoch(self, report: journal.EpochEnded) -> list[Summary]:
        """An epoch's curves, sample captions and photos."""
        epoch = report.result
        scalars = {
            f"1 objective/{self._objective}": epoch.objective,
            "2 loss/training": epoch.train_loss,
            "2 loss/validation": epoch.val_loss,
            "loss/train": epoch.train_loss,
            "loss/val": epoch.val_loss,
            self._curve: epoch.objective,
            "learning_rate": epoch.learning_rate,
            "epochs": epoch.epoch,
        }
        if epoch.reward is not None:
            scalars["self_critical/reward"] = epoch.reward
        samples = "\n\n".join(
            f"{image}\nmodel:     {caption}\nreference: {self._references[image][0]}"
            for image, caption in epoch.samples.items()
        )
        # TensorBoard renders text as Markdown, so it is indented as a code block.
        verbatim = "\n".join(f"    {line}" for line in samples.splitlines())
        curves = [scalar_pb(tag, value) for tag, value in scalars.items()]
        return [*curves, text_pb("captions", verbatim), *self._photos_of(report)]

    def _photos_of(self, report: journal.EpochEnded) -> Iterator[Summary]:
        """The sample photos whose captions have changed since the training's last ones.

        Photos are slow to draw and large, so after the first trainings only one that sets a new
        best score gets them.
        """
        signed_score = self._run_state.objective.signed_score(report.result.objective)
        is_best, self._best = signed_score > self._best, max(signed_score, self._best)
        if not (is_best or report.key in self._drawn or len(self._drawn) < _TRAININGS_WITH_PHOTOS):
            return
        before, self._drawn[report.key] = self._drawn.get(report.key, {}), report.result.samples
        for number, (image, caption) in enumerate(report.result.samples.items(), start=1):
            if image in self._photos and caption != before.get(image):
                jpeg = captioned_photo(self._photos[image], caption, self._references[image][0])
                yield _image_summary(f"photos/validation {number}", jpeg)


def _show_gallery(folder: Path) -> None:
    """Add the winner's test photos, with their captions, to a finished run's TensorBoard."""
    summaries, seen = [], Counter[str]()
    for exhibit in Gallery.read(folder.parent).exhibits:
        if exhibit.jpeg:
            seen[exhibit.group] += 1
            photo = base64.b64decode(exhibit.jpeg)
            jpeg = captioned_photo(photo, exhibit.caption, exhibit.references[0])
            tag = f"photos of the winner/test, {exhibit.group} {seen[exhibit.group]}"
            summaries.append(_image_summary(tag, jpeg))
    if summaries:
        record_growing(folder, EVENTS, [name := _file_name()])
        _append(folder / name, summaries, time.time())


def _parameters_shown_as_metrics(space: Space) -> dict[str, str]:
    """The tag of each searched number that is also logged as a metric, so that it is visible.

    HParams opens with only the first five varying parameters, in alphabetical order. It shows five
    metrics too, of which the score needs only one.
    """
    varying = space.parameters.varying()
    numbers = sorted(name for name in varying if _is_numeric(space, name))
    count = min(len(varying) - _VISIBLE_COLUMNS, _VISIBLE_COLUMNS - 1)
    return {name: f"searched/{name}" for name in (numbers[-count:] if count > 0 else [])}


def steps_per_epoch(space: Space) -> int:
    """1, unless any of its rungs or lengths may be a fraction."""
    phases = {"max_epochs", "self_critical_epochs"}.intersection(space.parameters.names)
    lengths = [length for name in phases for length in space.parameters.choices_and_bounds(name)]
    lengths += [space.asha.min_epochs] if space.asha else []
    return STEPS_FOR_PARTS if any(isinstance(n, float) for n in lengths) else 1


def _is_numeric(space: Space, name: str) -> bool:
    return all(type(value) in (int, float) for value in space.parameters.choices_and_bounds(name))


def _file_name() -> str:
    return f"events.out.tfevents.{time.time():.6f}.captune"


def _append(path: Path, summaries: Iterable[Summary], at: float, step: int = 0) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        records = [] if file.tell() else [Record(wall_time=at, file_version="brain.Event:2")]
        records += [Record(wall_time=at, step=step, summary=summary) for summary in summaries]
        for record in records:
            RecordWriter(file).write(record.SerializeToString())


def _image_summary(tag: str, jpeg: bytes) -> Summary:
    image = Summary.Image(width=WIDTH, height=HEIGHT, colorspace=3, encoded_image_string=jpeg)
    return Summary(value=[Summary.Value(tag=tag, image=image)])


def _session_end(end: journal.TrialEnded) -> Summary:
    status = api_pb2.STATUS_FAILURE if end.state == "failed" else api_pb2.STATUS_SUCCESS
    info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=end.time)
    return _hparams_summary(metadata.SESSION_END_INFO_TAG, session_end_info=info)


def _hparams_summary(tag: str, **content: object) -> Summary:
    summary = scalar_pb(tag, 0)  # TensorBoard reads the metadata alone, but wants some tensor.
    plugin_data = plugin_data_pb2.HParamsPluginData(**content)
    summary.value[0].metadata.CopyFrom(metadata.create_summary_metadata(plugin_data))
    return summary


def captioned_photo(jpeg: bytes, caption: str, reference: str) -> bytes:
    """A JPEG of a photo with its caption and a reference written under it.

    TensorBoard can show no text beside an image.
    """
    canvas, top = Image.new("RGB", (WIDTH, HEIGHT), "white"), _PHOTO_HEIGHT + _MARGIN
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as photo:
        fitted = ImageOps.contain(photo, (WIDTH, _PHOTO_HEIGHT), Image.Resampling.BILINEAR)
    canvas.paste(fitted, ((WIDTH - fitted.width) // 2, (_PHOTO_HEIGHT - fitted.height) // 2))
    pen = ImageDraw.Draw(canvas)
    for text, colour in ((caption, "black"), (f"Reference: {reference}", "#5c6672")):
        font = _font(font_for(flattened(text)).fname)
        for line in islice(_lines(flattened(text), font), _LINES_PER_CAPTION):
            pen.text((_MARGIN, top), line, colour, font)
            top += _LINE_HEIGHT
        top += _MARGIN
    canvas.save(written := io.BytesIO(), "JPEG", quality=85)
    return written.getvalue()


@cache
def _font(file: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, _FONT_SIZE)


def _lines(text: str, font: ImageFont.FreeTypeFont) -> Iterator[str]:
    """Wrap text to the image's width: at spaces, or anywhere in a script that has none."""
    while text:
        widths = accumulate(_width(letter, font) for letter in text)
        fitting = sum(1 for _ in takewhile(lambda width: width <= WIDTH - 2 * _MARGIN, widths))
        space = text.rfind(" ", 0, fitting + 1) if fitting < len(text) else -1
        end = space if space > fitting / 2 else fitting
        yield text[:end]
        text = text[end:].lstrip()


@cache
def _width(letter: str, font: ImageFont.FreeTypeFont) -> float:
    return font.getlength(letter)
