"""A stand-in for wandb's service on loopback. It speaks only as much of the protocol as the real client needs."""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "k" * 40


@contextmanager
def serving(monkeypatch, home):
    """A server, with the variables that lead the client to it."""
    server = Server()
    settings = {"BASE_URL": server.url, "API_KEY": KEY, "MODE": "online", "CONFIG_DIR": str(home / "settings")}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.setenv("HOME", str(home))
    try:
        yield server
    finally:
        server.close()


class ConflictError(Exception):
    pass


class Server(ThreadingHTTPServer):
    """`state` is `up`, `silent` or `failing`. `runs` holds labels, history and summary by project and id. A scan of
    the history misses the last `lag` entries."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.state, self.closed = f"http://127.0.0.1:{self.server_port}", "up", threading.Event()
        self.runs, self.commands = defaultdict(lambda: {"history": {}, "summary": {}}), []
        self.deleted, self.lag = set(), 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients are killed in mid-request."""

    def delete(self, key):
        """As the service does, it refuses the id from now on."""
        del self.runs[key]
        self.deleted.add(key)

    def history(self, key):
        return [row for _, row in sorted(self.runs[key]["history"].items())]

    def rows(self, key):
        own = [row for row in self.history(key) if "updates" in row]
        return [{name: value for name, value in row.items() if name[0] != "_"} for row in own]

    def stream(self, key, body):
        """As the service does, it writes lines at the offset that the client names."""
        run, files = self.runs[key], body.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            run["history"] |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
        if summary := files.get("wandb-summary.json"):
            run["summary"] = json.loads(summary["content"][-1])
        run |= {name: body[name] for name in ("exitcode", "preempting") if name in body}
        return {"exitcode": None, "limits": {}}

    def answer(self, query, given):
        operation = re.search(r"(?:query|mutation) (\w+)", query)[1]
        key = (
            given.get("project") or given.get("modelName"),
            given.get("name") or given.get("runName") or given.get("run"),
        )
        if operation == "UpsertBucket":
            key = next((known for known in self.runs if "/".join(known) == given.get("id")), key)
            if key in self.deleted:
                raise ConflictError(f"run {key[1]} was previously created and deleted; try a new run id")
            self.runs[key] |= {name: value for name, value in given.items() if value is not None}
            return {"upsertBucket": {"bucket": self.described(key), "inserted": True}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": files}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "Heartbeat" in operation:
            commands = [self.commands.pop(0)] if self.commands and not json.loads(given["runState"]) else []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        run = self.described(key) if key in self.runs else None
        if run and "parquetHistory" in query:
            run["parquetHistory"] = {"parquetUrls": [], "liveData": self.history(key)[:1]}
        if run and "sampledHistory" in query:
            spec = json.loads(given.get("spec") or given["specs"][0])
            scanned = self.history(key)[: -self.lag or None]
            rows = [row for row in scanned if spec["minStep"] <= row["_step"] <= spec["maxStep"]]
            run["sampledHistory"] = [[row for row in rows if set(spec["keys"]) <= set(row)]]
        sweep = {"id": "sweep", "name": "sweep", "state": "RUNNING", "config": "{}", "runs": {"edges": []}}
        project = {"id": "project", "name": key[0], "entity": {"name": "lab"}, "internalId": "project"}
        project |= {"bucket": run, "run": run, "sweep": sweep}
        viewer = {"id": "user", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "model": project, "project": project}

    def described(self, key):
        run, history = self.runs[key], self.history(key)
        return {
            "id": "/".join(key),
            "name": key[1],
            "displayName": run.get("displayName"),
            "project": {"id": "project", "name": key[0], "entity": {"id": "lab", "name": "lab"}},
            "state": "running",
            "config": run.get("config", "{}"),
            "tags": run.get("tags", []),
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(history),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
            "historyKeys": {"lastStep": history[-1]["_step"] if history else -1},
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
            "stopped": False,
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, content = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.state == "silent":
            server.closed.wait()
            return
        if server.state == "failing":
            self.send_error(503)
            return
        answer, status = {}, 200
        if self.path.endswith(("/graphql", "/file_stream")):
            body = json.loads(gzip.decompress(content) if self.headers.get("Content-Encoding") == "gzip" else content)
            if "query" in body:
                try:
                    answer = {"data": server.answer(body["query"], body.get("variables") or {})}
                except ConflictError as error:
                    answer, status = {"errors": [{"message": str(error)}]}, 409
            else:
                answer = server.stream(tuple(self.path.split("/")[-3:-1]), body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_POST

    def log_message(self, *arguments):
        """The tests' output stays clean."""
