"""What best_config.yaml holds: the winner as a config for `captune train`, and comments on it."""

from collections.abc import Iterator
from typing import Any

from search.record.description import RunDescription
from search.record.pinned_stores import pinned
from search.record.summary import Best


def config_of(run: RunDescription, best: Best) -> dict[str, Any]:
    """The config of the winner of `run`. An earlier run's model has the one that it came with."""
    if best.reused_from:
        return best.reused_from.config
    return {
        "data": pinned(run.data),
        "objective": run.objective.name,
        "parameters": best.parameters,
        "decoding": run.decoding_for_a_config(best.decoding, best.parameters),
    }


def comments_on(best: Best) -> Iterator[str]:
    """Where the config is from, and whether it trains the model in `model/` again."""
    if origin := best.reused_from:
        yield f"Trial {origin.trial} of the earlier run {origin.run}, on that run's data."
    else:
        yield f"Trial {best.trial}, with seeds {', '.join(str(s.seed) for s in best.seeds)}."
    if best.planned_epochs:
        yield best.on_its_length
    if best.cut_off:
        yield (
            f"This config has the length that --seed {best.seed} reached, but it does not give "
            "model/ again wherever the schedule depends on the length."
        )
    else:
        yield f"model/ is that of --seed {best.seed}."
