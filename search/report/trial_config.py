"""One trial of a run, as a config that `captune train` takes."""

from typing import Any

from data.errors import InputError
from data.io.aliases import with_aliases
from search.record.folder import RunFolder, read_state
from search.record.lengths import planned_epochs
from search.record.pinned_stores import pinned


def trial_config(folder: RunFolder, number: int) -> tuple[dict[str, Any], str]:
    """A trial's config, and a sentence with its state and the flags that repeat its training."""
    run, run_state = folder.description(), read_state(folder)
    trainings = run_state.trainings
    # Under `finalists.top: all` a trial has retrainings only.
    if (record := next((r for r in trainings if r.number == number), None)) is None:
        last = max((r.number for r in trainings), default=0)
        advice = f"Give a number from 1 to {last}." if last else "None has started yet."
        raise InputError(f"{folder.path} has no trial {number}. {advice}")
    # A trial that never tried the decodings leaves them to `train`, which takes the best.
    decoding = run.space["decoding"]
    if record.end and record.end.decodings:
        decoding = run.decoding_for_a_config(
            record.end.decodings[0].decoding, record.start.parameters
        )
    config = {
        "data": pinned(run.data),
        "objective": run.objective.name,
        "parameters": with_aliases(record.start.parameters),
        "decoding": decoding,
    }
    threads = f" --threads {record.reports[-1].threads}" if record.reports else ""
    state: str = record.state
    if planned := planned_epochs(run_state, number, record.start.parameters):
        state += f", and shortened from {planned:g} epochs to fit the time budget"
    return config, f"Trial {number}, {state}. It ran with --seed {record.start.seed}{threads}."
