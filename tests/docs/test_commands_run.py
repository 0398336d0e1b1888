"""The manual's offline commands, as a shell runs them, on a few made-up photos.

The pages share one folder, so a command may use what an earlier one wrote. Searches train
with no Ray, and Python is started by a fork server.
"""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from data.store.reader import SPLITS
from tests.conftest import REAL_PATH
from tests.data.photos import write_photos
from tests.helpers import ROOT, WITHOUT_RAY, Command

FORK_SERVER = Path(__file__).with_name("fork_server.py")
FIRST = [ROOT / "README.md", ROOT / "docs" / "data.md", ROOT / "docs" / "results.md"]
PAGES = list(dict.fromkeys([*FIRST, *sorted((ROOT / "docs").glob("*.md"))]))
NEEDS_MORE = re.compile(
    r"^(make|pip|ray) |(--data|prepare) (flickr8k|coco2014)(\s|$)|\bSPACE\b", re.MULTILINE
)

# Later flags win, so these shrink each command and spare it a download.
# `captune check` is about Ray, so it gets a new Python and a real Ray.
SHELL = """
set -eu
python() {{ {forked} "$@" --trials 2 --set parameters.max_epochs=1 --set finalists.seeds=1; }}
tensorboard() {{ test -d "$2"; }}
captune() {{
    case "$*" in
        check*) CAPTUNE_EXECUTOR= {python} -m captune "$@"; return ;;
        prepare*--features*) ;;
        prepare*) set -- "$@" {encoder} ;;
        run*) set -- "$@" --trials 2 --set finalists=none ;;
        train*) set -- "$@" --set parameters.max_epochs=1 ;;
    esac
    {forked} -m captune "$@"
}}
"""


@pytest.fixture
def forked(tmp_path):
    """The arguments which make Python hand the rest of them to a running fork server."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        address = Path(folder, "socket")
        with Command("-P", FORK_SERVER, address, cwd=tmp_path) as server:
            server.wait_until(address.exists)
            yield ["-P", str(FORK_SERVER), str(address)]


def write_what_a_reader_would_have(folder):
    names = write_photos(folder / "photos", 30)
    shutil.move(folder / "photos" / "captions.csv", folder)
    shutil.copy(folder / "photos" / names[0], folder / "photo.jpg")
    shutil.copytree(folder / "photos", folder / "flickr30k-images")
    features = np.random.default_rng(0).random((len(names), 8))
    entries = [
        {"filename": name, "imgid": n, "split": SPLITS[n % 3], "sentences": [{"raw": "A dog"}]}
        for n, name in enumerate(names)
    ]
    for name in ("flickr8k", "flickr30k"):
        (folder / f"dataset_{name}.json").write_text(json.dumps({"images": entries}))
    savemat(folder / "vgg_feats.mat", {"feats": features.T})
    (text := folder / "flickr8k" / "text").mkdir(parents=True)
    (text / "Flickr8k.token.txt").write_text("".join(f"{name}#0\tA dog runs\n" for name in names))
    for split, listed in {"train": names[:20], "dev": names[20:25], "test": names[25:]}.items():
        (text / f"Flickr_8k.{split}Images.txt").write_text("\n".join(listed))
    np.savez(folder / "flickr8k" / "resnet50.npz", names=names, features=features)
    shutil.make_archive(folder / "flickr8k" / "images", "zip", folder / "photos")


def test_every_offline_command_runs(tmp_path, tiny_encoder, monkeypatch, forked):
    for name in ("cp", "head"):  # Not the whole PATH, where Java would start METEOR for every run.
        (tmp_path / name).symlink_to(shutil.which(name, path=REAL_PATH))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    write_what_a_reader_would_have(tmp_path)
    shell = SHELL.format(
        python=shlex.quote(sys.executable),
        forked=shlex.join([sys.executable, *forked]),
        encoder=shlex.join(map(str, tiny_encoder)),
    )
    through_bash = "import os, sys; os.execvp('bash', ['bash', '-c', sys.argv[1]])"
    ran = ""
    for page in PAGES:
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
            if not NEEDS_MORE.search(re.sub("#.*", "", code)):
                as_python, as_shell = [*forked, "-c", code], ["-c", through_bash, shell + code]
                arguments = as_python if language == "python" else as_shell
                with Command(*arguments, cwd=tmp_path, **WITHOUT_RAY) as command:
                    finished = command.finish(commands=len(code.splitlines()))
                assert finished.status == 0, f"{page.name}:\n{code}\n{finished.err}"
                ran += code
    for expected in ("search.run", "prepare", "train", "caption", "compare", "score", "load_model"):
        assert expected in ran
