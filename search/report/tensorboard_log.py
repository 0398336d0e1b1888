"""TensorBoard's view of a run, written event by event from the journal.

Tune's own logger drops conditional parameters from HParams, and adds a trial only when it ends.
"""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event as Record
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from data.store import Store
from search.record.journal import (
    EpochEnded,
    Event,
    TrialEnded,
    TrialPaused,
    TrialPromoted,
    TrialStarted,
)
from search.record.ledger import Ledger
from search.report.demo_notice import demo_notice
from search.space import Space

_NO_EFFECT = "n/a"


class TensorBoardLog:
    """One folder of events for each trial. Making one replaces whatever `folder` held."""

    def __init__(self, folder: Path, space: Space, store: Store) -> None:
        self._folder, self._ledger = folder, Ledger(space.objective)
        self._file_name = f"events.out.tfevents.{time.time():.6f}.captune"
        self._curve = f"val/greedy_{space.plan.objective}"
        self._references = dict(zip(store.image_names("val"), store.captions("val"), strict=True))
        self._names = space.parameters.names
        # An HParams column has one type, so one that may hold "n/a" or "none" is all text.
        self._numeric = {
            name
            for name in self._names
            if space.parameters.always_has_effect(name)
            and not any(isinstance(value, str | bool) for value in space.parameters.landmarks(name))
        }
        shutil.rmtree(folder, ignore_errors=True)
        about = [text_pb("data", _verbatim(demo_notice()))] if store.manifest.demo else []
        self._write(folder, [self._schema(space), *about], time.time())

    def observe(self, event: Event) -> None:
        self._ledger.apply(event)
        record = self._ledger[event.key]
        # Retrainings would repeat rows of the HParams table, unless they are all that there is.
        in_table = not event.repeat or not len(self._ledger)
        match event:
            case TrialStarted():
                summaries = [self._session_start(event)] if in_table else []
            case EpochEnded():
                summaries = self._epoch(event)
            case TrialPaused():
                summaries = [scalar_pb("schedule/paused", 1), text_pb("pauses", "Paused.")]
            case TrialPromoted():
                summaries = [
                    scalar_pb("schedule/paused", 0),
                    scalar_pb("schedule/promotions", len(record.promotions)),
                    text_pb("pauses", f"Promoted, up to epoch {event.until_epoch}."),
                ]
            case TrialEnded():
                summaries = [_session_end(event)] if in_table else []
        if record.score is not None:
            summaries.append(scalar_pb("score", record.score))
        self._write(self._folder / event.key.file_name, summaries, event.time, len(record.reports))

    def _schema(self, space: Space) -> Summary:
        varying = space.parameters.varying()
        columns = [
            api_pb2.HParamInfo(
                name=name,
                type=api_pb2.DATA_TYPE_FLOAT64
                if name in self._numeric
                else api_pb2.DATA_TYPE_STRING,
                differs=name in varying,
            )
            for name in sorted(self._names, key=lambda name: name not in varying)
        ]
        tags: tuple[str, ...] = ("score", self._curve, "loss/val", "loss/train", "epochs")
        tags += ("schedule/paused", "schedule/promotions") if space.asha else ()
        metrics = [api_pb2.MetricInfo(name=api_pb2.MetricName(tag=tag)) for tag in tags]
        experiment = api_pb2.Experiment(hparam_infos=columns, metric_infos=metrics)
        return _hparams_summary(metadata.EXPERIMENT_TAG, experiment=experiment)

    def _session_start(self, start: TrialStarted) -> Summary:
        values = {name: start.parameters.get(name, _NO_EFFECT) for name in self._names}
        row = {name: v if name in self._numeric else str(v) for name, v in values.items()}
        return hparams.hparams_pb(row, trial_id=start.key.file_name, start_time_secs=start.time)

    def _epoch(self, report: EpochEnded) -> list[Summary]:
        epoch = report.result
        scalars = {
            "loss/train": epoch.train_loss,
            "loss/val": epoch.val_loss,
            self._curve: epoch.objective,
            "learning_rate": epoch.learning_rate,
            "epochs": epoch.epoch,
        }
        samples = "\n\n".join(
            f"{image}\nmodel:     {caption}\nreference: {self._references[image][0]}"
            for image, caption in epoch.samples.items()
        )
        curves = [scalar_pb(tag, value) for tag, value in scalars.items()]
        return [*curves, text_pb("captions", _verbatim(samples))]

    def _write(self, folder: Path, summaries: Iterable[Summary], at: float, step: int = 0) -> None:
        folder.mkdir(exist_ok=True)
        with (folder / self._file_name).open("ab") as file:
            records = [] if file.tell() else [Record(wall_time=at, file_version="brain.Event:2")]
            records += [Record(wall_time=at, step=step, summary=summary) for summary in summaries]
            for record in records:
                RecordWriter(file).write(record.SerializeToString())


def _session_end(end: TrialEnded) -> Summary:
    status = api_pb2.STATUS_FAILURE if end.state == "failed" else api_pb2.STATUS_SUCCESS
    info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=end.time)
    return _hparams_summary(metadata.SESSION_END_INFO_TAG, session_end_info=info)


def _hparams_summary(tag: str, **content: object) -> Summary:
    summary = scalar_pb(tag, 0)  # TensorBoard reads the metadata alone, but wants some tensor.
    plugin_data = plugin_data_pb2.HParamsPluginData(**content)
    summary.value[0].metadata.CopyFrom(metadata.create_summary_metadata(plugin_data))
    return summary


def _verbatim(text: str) -> str:
    """TensorBoard renders text as Markdown. Inside an indented block it stays text."""
    return "\n".join(f"    {line}" for line in text.splitlines())
