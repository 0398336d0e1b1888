"""Reading back what MLflow's server holds, and what W&B wrote offline."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from mlflow import MlflowClient
from wandb.proto.wandb_internal_pb2 import Record

# A .wandb file is a LevelDB log: blocks of chunks, each after a checksum, a length and a kind.
_BLOCK, _HEADER, _ENDS_A_RECORD = 32768, 7, (1, 4)


class MlflowReader:
    def __init__(self, address, experiment):
        self.client, self._experiment = MlflowClient(address), experiment

    def runs(self):
        """By name, which no two may share."""
        found = self.all_runs()
        by_name = {run.info.run_name: run for run in found}
        assert len(by_name) == len(found)
        return by_name

    def all_runs(self):
        experiment = self.client.get_experiment_by_name(self._experiment)
        return self.client.search_runs([experiment.experiment_id]) if experiment else []

    def states(self):
        return {name: (r.info.status, r.data.tags.get("state")) for name, r in self.runs().items()}

    def curve(self, name, metric="epoch"):
        history = self.client.get_metric_history(self.runs()[name].info.run_id, metric)
        return sorted((point.step, point.value) for point in history)

    def everything(self):
        """Each run, with the whole history of each of its metrics."""
        return {
            name: (
                run.to_dictionary(),
                {
                    metric: sorted(
                        map(str, self.client.get_metric_history(run.info.run_id, metric))
                    )
                    for metric in run.data.metrics
                },
            )
            for name, run in self.runs().items()
        }

    def file(self, name, path, folder):
        return Path(self.client.download_artifacts(self.runs()[name].info.run_id, path, folder))


@dataclass
class OfflineRun:
    folder: Path
    records: list
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)

    def __post_init__(self):
        for record in self.records:
            match record.WhichOneof("record_type"):
                case "run":
                    self.about, self.config = record.run, _values(record.run.config.update)
                case "history":
                    self.history.append(_values(record.history.item))
                case "summary":
                    self.summary |= _values(record.summary.update)
                case "exit":
                    self.exit_code = record.exit.exit_code

    @property
    def saved_files(self):
        return {file.path for record in self.records for file in record.files.files}


def offline_runs(folder):
    """By name. No two folders may hold a run of the same name."""
    files = list(folder.glob("wandb/offline-run-*/*.wandb"))
    runs = [OfflineRun(file.parent, list(_records(file.read_bytes()))) for file in files]
    by_name = {run.about.display_name: run for run in runs}
    assert len(by_name) == len(files)
    return by_name


def _records(content):
    place, record = _HEADER, b""
    while place < len(content):
        if (room := _BLOCK - place % _BLOCK) < _HEADER:
            place += room
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        record += content[place + _HEADER : place + _HEADER + length]
        place += _HEADER + length
        if kind in _ENDS_A_RECORD:
            yield Record.FromString(record)
            record = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
