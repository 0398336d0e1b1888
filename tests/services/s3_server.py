"""A real S3-compatible server on loopback, SeaweedFS, and links to it that can be cut."""

import json
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from pyarrow import fs

from tests.conftest import REAL_PATH
from tests.helpers import PATIENCE_SECONDS

WEED = shutil.which("weed", path=REAL_PATH)
BUCKET, REGION = "studies", "us-east-1"
WRITER = "AKIAWRITERWRITER0001", "writer/secret+never+to+be+written"
READER = "AKIAREADERREADER0001", "reader/secret+never+to+be+written"
_ACTIONS = {WRITER: ["Admin", "Read", "List", "Write"], READER: ["Read", "List"]}
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def environment_for(endpoint, keys=WRITER):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": "",
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": keys[0],
        "AWS_SECRET_ACCESS_KEY": keys[1],
        "AWS_SESSION_TOKEN": "",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Server:
    """It has one bucket, which the tests read and write with a client of their own."""

    def __init__(self, folder):
        self._folder = folder
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self._ports = {n: s.getsockname()[1] for n, s in zip(_PORTS, sockets, strict=True)}
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": may}
            for (key, secret), may in _ACTIONS.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self.client = fs.S3FileSystem(
            endpoint_override=self.endpoint,
            region=REGION,
            access_key=WRITER[0],
            secret_key=WRITER[1],
            allow_bucket_creation=True,
            allow_delayed_open=True,
            request_timeout=30,
            retry_strategy=fs.AwsStandardS3RetryStrategy(1),
        )

    def start(self):
        flags = [f"-{name}={port}" for name, port in self._ports.items()]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=."]
        flags += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        flags += ["-master.volumeSizeLimitMB=100", "-volume.max=40", "-volume.minFreeSpace=0"]
        flags += ["-master.raftHashicorp", "-master.electionTimeout=600ms"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [WEED, "-logtostderr", "server", *flags],
                cwd=self._folder,
                env={"HOME": str(self._folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_ready)

    def stop(self):
        self._process.kill()
        self._process.wait()
        for port in self._ports.values():  # It keeps its sockets there, whatever it is told.
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink()

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        time.sleep(0.2)
        with suppress(OSError):
            self.client.create_dir(BUCKET)
            for _ in range(2):  # It takes a first object at once, and no more for 15 seconds.
                self.put(f"s3://{BUCKET}/ready", b"ready")
            return True
        return False

    def put(self, address, content):
        with self.client.open_output_stream(address.removeprefix("s3://")) as stream:
            stream.write(content)

    def get(self, address):
        """Empty if it is not there."""
        with suppress(FileNotFoundError):
            return self.client.open_input_file(address.removeprefix("s3://")).read()
        return b""

    def names(self, address):
        """The objects under an address, but for the claims on it."""
        root = address.removeprefix("s3://")
        found = self.client.get_file_info(fs.FileSelector(root, True, True))
        names = (info.path.removeprefix(f"{root}/") for info in found if info.is_file)
        return {name for name in names if not name.startswith(".captune.claims/")}

    def objects(self, address):
        return {name: self.get(f"{address}/{name}") for name in self.names(address)}

    def put_folder(self, address, folder):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{address}/{file.relative_to(folder)}", file.read_bytes())


class Link(socketserver.ThreadingTCPServer):
    """One machine's way to the server. While it `is_cut`, every connection is dropped."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_cut, self._port = False, urlsplit(server.endpoint).port
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self._port)) as far:
            threading.Thread(target=self._pass_on, args=[far, near], daemon=True).start()
            self._pass_on(near, far)

    def _pass_on(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(2**16)) and not self.is_cut:
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
