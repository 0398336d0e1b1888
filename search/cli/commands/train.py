"""`captune train`: train and score one configuration, with no Ray."""

import os
from argparse import Namespace
from pathlib import Path

from data.errors import InputError, first_few
from data.files import contents, write_json
from models.hardware import usable_cores, use_threads
from models.scoring.meteor import Meteor
from models.training.history import kept_epoch
from models.training.loop import Training
from search.cli.data_choice import choose_data
from search.report.console import note, say, score_table
from search.report.demo_notice import demo_notice
from search.report.progress import describe_epoch
from search.space.loading import load_space
from search.trial.delivery import DELIVERED_FILES, deliver

_METRICS = "metrics.json"


def main(arguments: Namespace) -> None:
    space = load_space(arguments.space, arguments.set)
    parameters, objective = space.only_configuration(), space.objective
    _check_destination(arguments.out)
    store = choose_data(arguments.data, space.data, space.path.parent).open()
    use_threads(threads := arguments.threads or _default_threads())
    training = Training(
        store, parameters, seed=arguments.seed, objective=objective, max_length=space.max_length
    )
    arguments.out.mkdir(parents=True, exist_ok=True)
    note(
        f"Training {parameters.architecture} on {store.manifest.name}: "
        f"{training.network.parameter_count:,} parameters, {len(training.vocabulary):,} tokens, "
        f"{training.network.device}, threads={threads}."
    )
    while not training.finished:
        note(describe_epoch(training.run_epoch(), objective))
    training.return_to_kept_epoch()
    decoding = space.decodings[0]
    if len(space.decodings) > 1:
        decoding = training.validation.rank_decodings(space.decodings, objective)[0].decoding
    with Meteor() as meteor:
        delivery = deliver(training, decoding, meteor, arguments.out)
    kept = kept_epoch(training.history).epoch
    metrics = {
        "parameter_count": training.network.parameter_count,
        "vocabulary_size": len(training.vocabulary),
        "epochs": len(training.history),
        "kept_epoch": kept,
        "seed": arguments.seed,
        "threads": threads,
        "data": store.manifest.name,
        "demo": store.manifest.demo,
        "decoding": decoding.model_dump(),
        **delivery.scores,
        "history": [epoch.model_dump(exclude={"samples"}) for epoch in training.history],
    }
    write_json(arguments.out / _METRICS, metrics)
    say(f"Kept epoch {kept} of {len(training.history)}. Decoding: {decoding}.")
    say(score_table(delivery.scores))
    say(f"Wrote {arguments.out}.")
    if store.manifest.demo:
        say(demo_notice(space.data))


def _check_destination(out: Path) -> None:
    if foreign := contents(out) - {_METRICS, *DELIVERED_FILES}:
        raise InputError(
            f"{out} holds files that are not a training's ({first_few(sorted(foreign))}), "
            "so it was left as it is. Choose another --out."
        )
    if (out / "model").exists() and not (out / "model" / "model.json").is_file():
        raise InputError(f"{out / 'model'} is not a model of captune's. Choose another --out.")


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(asked)) if asked.isdecimal() and int(asked) else usable_cores()
