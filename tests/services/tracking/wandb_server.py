"""A stand-in for W&B's server, on loopback: enough of it for the real client to log and resume."""

import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    """Keeps each run's files of lines, in which a line is written at the offset that it names."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.is_down = f"http://127.0.0.1:{self.server_port}", False
        self.runs, self.exit_codes, self.uploads, self.requests = {}, {}, {}, []
        self.lines = defaultdict(lambda: defaultdict(list))
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def id_of(self, name):
        [found] = [run_id for run_id, run in self.runs.items() if run["displayName"] == name]
        return found

    def history(self, name):
        return list(map(json.loads, self.lines[self.id_of(name)]["wandb-history.jsonl"]))

    def state(self, name):
        run_id = self.id_of(name)
        summary = json.loads(self.lines[run_id]["wandb-summary.json"][-1])
        return self.exit_codes.get(run_id), summary["state"]

    def answer(self, query, given):
        if "upsertBucket" in query:
            run_id = given.get("name") or given["id"]
            run = self.runs.setdefault(run_id, {})
            run |= {key: value for key, value in given.items() if value is not None}
            project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": "team"}}
            bucket = {"id": run_id, "name": run_id, "displayName": run["displayName"]}
            return {"upsertBucket": {"bucket": bucket | {"project": project}, "inserted": True}}
        if "RunResumeStatus" in query:
            return {"model": {"id": "p", "name": "p", "bucket": self._resumed(given["name"])}}
        if "createRunFiles" in query:
            place = f"{self.address}/upload/{given['run']}"
            files = [{"name": name, "uploadUrl": f"{place}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        viewer = {"id": "u", "entity": "team", "username": "u", "flags": "{}"}
        return {"viewer": viewer | {"teams": {"edges": []}}, "serverInfo": {"features": []}}

    def _resumed(self, run_id):
        if run_id not in self.runs:
            return None
        self.exit_codes.pop(run_id, None)
        history, summary = (
            self.lines[run_id][f"wandb-{n}"] for n in ("history.jsonl", "summary.json")
        )
        return {
            "id": run_id,
            "name": run_id,
            "displayName": self.runs[run_id]["displayName"],
            "config": self.runs[run_id]["config"],
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": summary[-1] if summary else "{}",
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "tags": [],
        }

    def stream(self, run_id, message):
        for name, chunk in message.get("files", {}).items():
            start = chunk["offset"]
            self.lines[run_id][name][start : start + len(chunk["content"])] = chunk["content"]
        if message.get("complete"):
            self.exit_codes[run_id] = message["exitcode"]
        return {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self._body())
        if self.server.is_down:
            self._reply({}, 503)
        elif self.path.endswith("/file_stream"):
            self._reply(self.server.stream(self.path.split("/")[-2], message))
        else:
            self._reply({"data": self.server.answer(message["query"], message.get("variables"))})

    def do_PUT(self):
        self.server.uploads[self.path.removeprefix("/upload/")] = self._body()
        self._reply({})

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append(body)
        return body

    def _reply(self, content, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass
