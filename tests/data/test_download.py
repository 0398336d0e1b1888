"""Named data sets, from a server on loopback that stands in for the public addresses."""

import hashlib
import io
import json
import re
import sys
import threading
import time
import zipfile
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import torchvision

from data.encoders import PhotoEncoder
from data.io import download
from data.prepare import catalog
from data.store.reader import SPLITS, Store
from search.console.output import demo_notice
from tests.data.photos import encoded, picture
from tests.helpers import ROOT, Terminal, write_space

NAMES = [f"{number}.jpg" for number in range(20)]
SPLIT_OF = dict(zip(NAMES, ["train"] * 12 + ["val"] * 4 + ["test"] * 4, strict=True))


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def photos(folder, names):
    return zipped({f"{folder}/{name}": encoded(picture(NAMES.index(name))) for name in names})


def karpathy(names):
    entries = [
        {"filepath": "train2014" if SPLIT_OF[name] == "train" else "val2014", "filename": name}
        | {"split": SPLIT_OF[name], "sentences": [{"raw": "A dog runs"}]}
        for name in names
    ]
    return json.dumps({"images": entries})


FILES = {
    "Flickr8k_text.zip": zipped({
        "Flickr8k.token.txt": "".join(f"{name}#0\tA dog runs .\n" for name in NAMES),
        "Flickr_8k.trainImages.txt": "\n".join(NAMES[:12]),
        "Flickr_8k.devImages.txt": "\n".join(NAMES[12:16]),
        "Flickr_8k.testImages.txt": "\n".join(NAMES[16:]),
    }),
    "Flickr8k_Dataset.zip": photos("Flicker8k_Dataset", NAMES),
    "caption_datasets.zip": zipped(
        {"dataset_coco.json": karpathy(NAMES), "dataset_flickr8k.json": karpathy(NAMES[:3])}
    ),
    "train2014.zip": photos("train2014", NAMES[:12]),
    "val2014.zip": photos("val2014", NAMES[12:]),
}  # fmt: skip


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        start = int(asked[6:-1]) if asked and server.resumes else 0
        server.requests.append((self.path[1:], start))
        if server.refusals:
            status, retry_after = server.refusals.pop(0)
            self.send_response(status)
            if retry_after is not None:
                self.send_header("Retry-After", retry_after)
            return self.end_headers()
        if (content := server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start : server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    def served(published):
        checksum = hashlib.new(published.algorithm, FILES[published.name]).hexdigest()
        return replace(published, checksum=checksum)

    for name, public in catalog.PUBLIC_SETS.items():
        ours = replace(
            public, captions=served(public.captions), photos=[*map(served, public.photos)]
        )
        monkeypatch.setitem(catalog.PUBLIC_SETS, name, ours)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cuts, server.resumes = dict(FILES), [], [], True
        server.refusals, server.waits = [], []
        monkeypatch.setattr(download, "sleep", server.waits.append)
        monkeypatch.setenv("CAPTUNE_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def prepare(captune, server, tiny_encoder, tmp_path):
    return lambda *given: captune("prepare", *given, *tiny_encoder, "--out", tmp_path / "s")


@pytest.mark.parametrize("name", ["flickr8k", "coco2014"])
def test_a_named_set_is_downloaded_once_and_keeps_its_splits(name, prepare, server, tmp_path):
    prepare(name).succeeded()
    assert [len(Store(tmp_path / "s").rows(split)) for split in SPLITS] == [12, 4, 4]
    server.requests.clear()
    prepare(name, "--max-images", 10).succeeded()
    subset = Store(tmp_path / "s")
    assert [len(subset.rows(split)) for split in SPLITS] == [6, 2, 2]
    assert all(SPLIT_OF[image] == split for split in SPLITS for image in subset.image_names(split))
    assert server.requests == []


@pytest.mark.parametrize(("resumes", "starts"), [(True, [0, 100, 300]), (False, [0, 0, 0])])
def test_a_cut_connection_is_taken_up_again(prepare, server, resumes, starts):
    server.cuts, server.resumes = [100, 300], resumes
    prepare("flickr8k").succeeded()
    assert server.requests[:3] == [("Flickr8k_text.zip", start) for start in starts]


def test_the_next_command_continues_a_download_that_gave_up(prepare, server):
    server.cuts = [100] * 4
    assert "The same command continues" in prepare("flickr8k").err
    server.requests.clear()
    prepare("flickr8k").succeeded()
    assert server.requests[0] == ("Flickr8k_text.zip", 100)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again_when_it_says_so(prepare, server, status):
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    server.refusals = [(status, said) for said in (in_a_minute, "7", None, "soon", "-3")]
    assert "Trying again in 7 seconds" in prepare("flickr8k").succeeded().err
    assert server.waits == [pytest.approx(45, abs=15), 7, 4, 8, 16]


@pytest.mark.parametrize(
    ("retry_after", "requests", "cause"),
    [("1", 6, "after 6 tries"), ("3600", 1, "60 minutes"), ("86400", 1, "1,440 minutes")],
)
def test_a_server_that_stays_busy_is_left_alone(prepare, server, retry_after, requests, cause):
    server.refusals = [(503, retry_after)] * 20
    result = prepare("flickr8k")
    assert (result.status, len(server.requests)) == (1, requests)
    assert cause in result.err
    assert "The same command continues" in result.err


def test_an_encoders_weights_wait_for_a_busy_server_too(server, tmp_path, monkeypatch):
    torch.save(torchvision.models.resnet18().state_dict(), content := io.BytesIO())
    server.files["weights.pth"], server.refusals = content.getvalue(), [(429, "9")]
    address = f"http://127.0.0.1:{server.server_port}/weights.pth"
    monkeypatch.setattr(torchvision.models.ResNet18_Weights.DEFAULT.value, "url", address)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    assert PhotoEncoder("torchvision:resnet18").record.feature_size == 512
    assert server.waits == [9]


def test_a_wrong_checksum_is_refused_and_not_kept(prepare, server, tmp_path):
    server.files["Flickr8k_Dataset.zip"] += b"!"
    result = prepare("flickr8k")
    assert (result.status, "checksum" in result.err) == (1, True)
    assert [file.name for file in tmp_path.rglob("*.zip*")] == ["Flickr8k_text.zip"]


def test_a_dead_address_says_which_file_to_put_where(prepare, server, tmp_path):
    del server.files["caption_datasets.zip"]
    place = tmp_path / "cache" / "downloads" / "coco2014" / "caption_datasets.zip"
    assert f"put it at {place}" in prepare("coco2014").err
    place.write_bytes(FILES[place.name])
    prepare("coco2014").succeeded()


@pytest.fixture
def tiny_default(tiny_encoder, monkeypatch):
    """A tiny encoder in place of the default one, which is a download."""
    local = PhotoEncoder(tiny_encoder[1], tiny_encoder[3])
    monkeypatch.setattr(
        PhotoEncoder, "__init__", lambda new, *_, **__: vars(new).update(vars(local))
    )
    monkeypatch.setattr("data.encoders.image_tokens.is_vision_language", lambda name: False)


def test_only_the_data_flag_starts_a_download(captune, server, tiny_default, tmp_path):
    config = write_space(tmp_path, "data: flickr8k\nparameters: {hidden_size: 8, max_epochs: 1}")
    train = ("train", config, "--out", tmp_path / "out")
    captune(*train).refused("captune prepare flickr8k", "--data demo")
    assert server.requests == []
    captune(*train, "--data", "flickr8k").succeeded()
    assert "on flickr8k" in captune(*train).succeeded().err
    assert len(server.requests) == 2


def test_a_terminal_user_may_take_flickr8k_in_place_of_coco(
    captune, server, tiny_encoder, tiny_default, tmp_path, monkeypatch
):
    monkeypatch.setattr("search.estimate.datasets.DEFAULT_ENCODER_IN_TIMM", tiny_encoder[1])
    monkeypatch.setattr("models.training.timing._ENOUGH_SECONDS", 1e-9)
    monkeypatch.setattr(sys, "stdin", Terminal("y\nFlickr8k\n"))
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    config = write_space(tmp_path, "data: coco2014\nparameters: {hidden_size: 8, max_epochs: 1}")
    captune("train", config, "--out", tmp_path / "out").succeeded()
    shown, time = screen.getvalue(), r"[\d.,]+ (seconds|minutes|hours|days)"
    assert re.search(rf"demo +none +none +{time}", shown)
    for name, size in (("flickr8k", 1), ("coco2014", 20)):
        assert re.search(rf"{name} +about {size} GB, {time} +{time} +{time}", shown)
    assert shown.count("Type `demo`, `flickr8k` or `coco2014`:") == 2
    assert "on flickr8k" in shown
    assert [name for name, _ in server.requests] == ["Flickr8k_text.zip", "Flickr8k_Dataset.zip"]
    readme = " ".join((ROOT / "README.md").read_text().split())
    for text in (shown, demo_notice(), readme):
        assert catalog.advice_on_data().rstrip(".") in text


@pytest.mark.parametrize(
    "flag",
    [
        "--split-column=none", "--caption-column=2", "--image-column=1", "--encoding=cp1251",
        "--match=*.lemma.*", "--max-images=9", "--encoder=resnet18", "--precision=bfloat16",
    ],
)  # fmt: skip
def test_no_flag_that_changes_a_named_set_writes_into_the_cache(captune, server, flag):
    name = flag.partition("=")[0]
    captune("prepare", "flickr8k", flag).refused(name, "--out STORE")
    captune("prepare", "demo", flag).refused(name)
    assert server.requests == []


def test_photos_that_lack_some_of_a_named_set_do_not_go_into_the_cache(captune, prepare, tmp_path):
    (some := tmp_path / "some.zip").write_bytes(photos("photos", NAMES[1:]))
    captune("prepare", "flickr8k", "--images", some).refused("0.jpg", "--out STORE")
    assert not (tmp_path / "cache" / "stores").exists()
    prepare("flickr8k", "--images", some).succeeded()
