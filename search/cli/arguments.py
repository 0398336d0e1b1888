"""The flags of every command."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from data.io.addresses import is_s3
from data.precision import PRECISIONS
from data.store.encoder import DEFAULT_ENCODER
from data.store.reader import Split
from search.api import arguments as api
from search.record.versions import installed_versions


def command_line() -> argparse.ArgumentParser:
    """The parser of the `captune` program, with a subparser for each command."""
    parser = argparse.ArgumentParser(
        prog="captune", description="Hyperparameter search for image captioners."
    )
    parser.add_argument(
        "--version", action=_ShowVersion, nargs=0, help="show program's version number and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("prepare", "turn captions, and photos or features, into a store", _prepare_arguments),
        ("info", "describe a store or a run", _info_arguments),
        ("run", "search for the best captioner", _run_arguments),
        ("check", "try whether this machine, or a cluster, can train", _machine_arguments),
        ("train", "train and score one configuration", _train_arguments),
        ("score", "score captions against references", _score_arguments),
        ("evaluate", "score a run's winner, or any model, on a store", _evaluate_arguments),
        ("caption", "caption photos with a trained model", _caption_arguments),
        ("export", "write a trained model in a form that needs no captune", _export_arguments),
        ("report", "write a run's report, at any time", _one_run_argument),
        ("compare", "set runs, trainings and results files side by side", _compare_arguments),
        ("stop", "stop a run, here or on its cluster", _stop_arguments),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def keywords_of(arguments: argparse.Namespace, **changes: object) -> dict[str, Any]:
    """The flags, as the command's function in `search.api` takes them."""
    flags = vars(arguments) | changes
    return {name: flags[name] for name in flags.keys() - {"command", "version", "json"}}


class _ShowVersion(argparse.Action):
    """`--version`. Unlike argparse's action, it looks the version up only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # On a cluster's nodes captune is not installed, so it has no version.
        print("captune", installed_versions().get("captune", "of unknown version"))
        parser.exit()


def _prepare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    sources = "a caption file, folder or zip; flickr8k, coco2014, demo"
    add("source", type=api.path_of, metavar="SOURCE", help=sources)
    add(
        "--out", type=_path, metavar="STORE", help="the store's folder (the cache, for a named set)"
    )
    add("--images", type=_path, metavar="DIR_OR_ZIP", help="the photos (beside the captions)")
    encoders = f"of timm, torchvision or Hugging Face, or NAME@REVISION ({DEFAULT_ENCODER})"
    add("--encoder", metavar="NAME", help=encoders)
    add("--weights", type=_path, metavar="FILE", help="for --encoder, or else resnet50.a1_in1k")
    add("--features", type=_path, metavar="FILE", help=".npz, .npy, .h5, .mat or a folder of .npy")
    add("--precision", choices=PRECISIONS, help="of the encoder's arithmetic (float32)")
    add("--grid", type=_count, metavar="N", help="also keep N by N patches of each photo")
    add("--feature-order", metavar="ORDER", help="of a bare matrix: captions, sorted or a FILE")
    add("--max-images", type=_checked_as(api.ImageCount), metavar="N", help="keep a seeded subset")
    add("--all-test", action="store_true", help="make an evaluation set, with no other split")
    together = "a field, such as a patient, whose photos stay in one split"
    add("--group-column", metavar="PATH", help=together)
    _source_arguments(parser)


def _source_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where a caption source is ambiguous").add_argument
    add("--image-column", metavar="PATH", help="the field of image names, such as data.image")
    captions = "the field of captions, such as sentences.raw; a language; `line` or `file`"
    add("--caption-column", metavar="PATH", help=captions)
    add("--split-column", metavar="PATH", help="the field of splits; `none` ignores all splits")
    add("--id-column", metavar="PATH", help="the field of image ids; `none` keeps none")
    numbers = "what the numbers in features, results or split lists are"
    add("--keyed-by", type=str.lower, choices=get_args(api.KeyedBy), help=numbers)
    add("--encoding", metavar="NAME", help="of text that is not Unicode, such as cp1251")
    add("--match", metavar="GLOB", help="which files of a folder or zip, or sheets, to read")


def _info_arguments(parser: argparse.ArgumentParser) -> None:
    target = "a folder, or a data set's name"
    parser.add_argument("target", type=api.place_of, metavar="STORE_OR_RUN", help=target)
    config = "print this trial's config, as `train` takes it"
    parser.add_argument("--trial", type=_whole, metavar="N", help=config)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    space = "a YAML search space (spaces/auto.yaml, fitted to the data, the hardware and the time)"
    add("space", type=_path, nargs="?", metavar="SPACE", help=space)
    _space_arguments(parser)
    out = "the run's folder, or s3://BUCKET/PATH (runs/<space>-<data>)"
    add("--out", type=_place, metavar="RUN", help=out)
    add("--trials", type=_count, metavar="N", help="trials in all, in place of the space's")
    add("--time-budget", type=_duration, metavar="30m", help="a limit on this whole command")
    earlier = "take over an earlier run's trainings, and learn from its other results"
    add("--reuse", type=_place, action="append", default=[], metavar="RUN", help=earlier)
    services, shown = get_args(api.Service), "also show the search there; repeatable"
    add("--track", choices=services, action="append", default=[], help=shown)
    add("--dry-run", action="store_true", help="print the resolved space, and train nothing")
    add("--estimate", action="store_true", help="with --dry-run, time a few steps to say how long")
    add("--cpus-per-trial", type=_count, metavar="N", help="cores, and threads, for a trial")
    _machine_arguments(parser)


def _machine_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    share = "0, 1 or a share such as 0.25"
    add("--gpus-per-trial", type=_checked_as(api.GpuShare), metavar="X", help=share)
    where = parser.add_mutually_exclusive_group().add_argument
    where("--local", action="store_true", help="use a private Ray on this machine")
    where("--cluster", type=_path, metavar="FILE", help="use this `ray up` cluster")
    where("--address", metavar="HOST:PORT", help="join a cluster of which this machine is a node")


def _train_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("space", type=_path, metavar="CONFIG", help="a space with no parameter left to choose")
    _space_arguments(parser)
    add("--out", type=_path, required=True, metavar="DIR", help="the folder for model and scores")
    add("--threads", type=_count, metavar="N", help="CPU threads (every usable core)")


def _space_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    stores = "a store's path or a data set's name; for several, LABEL=STORE each"
    add("--data", action="append", default=[], metavar="STORE", help=stores)
    add("--seed", type=_whole, default=0, metavar="N", help="the random seed (0)")
    add("--set", action="append", default=[], metavar="KEY.PATH=VALUE", help="change one key")


def _score_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    forms = "a caption for each image: JSON, or name<tab>caption"
    add("results", type=_path, metavar="RESULTS", help=forms)
    add("--references", type=_path, required=True, metavar="FILE", help="any caption source")
    add("--tokenizer", choices=get_args(api.Tokenizer), default="words", help="ptb needs Java")
    add("--vocabulary-size", type=_count, metavar="N", help="also report vocabulary_used")
    add("--json", action="store_true", help="print {metric: value}")
    _source_arguments(parser)


def _evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=_place, metavar="MODEL", help="a run, a training or a model/ folder")
    store = "a store from the model's encoder"
    add("--data", type=api.place_of, required=True, metavar="STORE", help=store)
    add("--split", choices=get_args(Split), default="test", help="of that store (test)")
    add("--tokenizer", choices=get_args(api.Tokenizer), default="words", help="ptb needs Java")
    add("--json", action="store_true", help="print {metric: {mean, sd, low, high}}")


def _caption_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=_place, metavar="MODEL", help="the model/ folder of a run or a training")
    add("photos", type=_path, nargs="*", metavar="IMAGE", help="photos, or folders or zips of them")
    store = "caption a split of this store, in COCO's results format"
    add("--data", type=api.place_of, metavar="STORE", help=store)
    add("--split", choices=get_args(Split), default="test", help="with --data (test)")
    add("--features", type=_path, metavar="FILE", help="caption features from the model's encoder")
    add("--json", action="store_true", help="print COCO's results format")
    _trust_argument(parser)
    add = parser.add_argument_group("in place of the model's own decoding").add_argument
    add("--temperature", type=float, metavar="T", help="0 is deterministic; above 0 samples")
    add("--beam-width", type=_count, metavar="N")
    add("--length-penalty", type=float, metavar="X")
    add("--no-repeat-ngram", type=_whole, metavar="N", help="write no N words in a row twice")
    add("--max-length", type=_count, metavar="N")
    add("--seed", type=_whole, metavar="N", help="for sampling")


def _export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=_place, metavar="MODEL", help="a run, a training or a model/ folder")
    formats = "onnx for a decoder that was trained from scratch, peft for a pretrained one"
    add("--format", choices=get_args(api.ExportFormat), required=True, help=formats)
    add("--out", type=_path, required=True, metavar="DIR", help="the export's folder")
    _trust_argument(parser)


def _trust_argument(parser: argparse.ArgumentParser) -> None:
    trust = "import a module from the model's or run's folder"
    parser.add_argument("--trust-code", action="store_true", help=trust)


def _one_run_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=_place, metavar="RUN", help="a run's folder")


def _stop_arguments(parser: argparse.ArgumentParser) -> None:
    _one_run_argument(parser)
    parser.add_argument(
        "--cluster", type=_path, metavar="FILE", help="its cluster's (cluster.yaml)"
    )


def _compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    inputs = "two or more runs, folders of `train` or results files"
    add("inputs", type=_place, nargs="+", metavar="INPUT", help=inputs)
    references = "any caption source (the store of a run or a training)"
    add("--references", type=_path, metavar="SOURCE", help=references)
    add("--out", type=_path, metavar="DIR", help="also write compare.md, .tex and .json here")
    add("--json", action="store_true", help="print what compare.json holds")
    _source_arguments(parser)


def _path(text: str) -> Path:
    """An argparse `type` that refuses an address, before `Path` folds its two slashes."""
    return Path(api.path_of(text))


def _place(text: str) -> Path | str:
    """An argparse `type` for a path, or an address in S3, which stays a text."""
    return api.place_of(text) if is_s3(text) else _path(text)


def _checked_as(kind: Any) -> Callable[[str], Any]:
    """An argparse `type` that checks a flag as the API checks a keyword of this type."""

    def parse(text: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(text)
        except ValidationError as error:
            raise argparse.ArgumentTypeError(api.why_invalid(text, error)) from None

    return parse


_count, _whole, _duration = map(_checked_as, (api.Count, api.WholeNumber, api.Duration))
