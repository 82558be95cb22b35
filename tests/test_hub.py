import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpt2zh.hub import is_hub_name

COMMIT = "0" * 40
FILES = {"vocab.txt": "[UNK]\n[CLS]\n[SEP]\n好\n".encode(), "model.safetensors": b"large", "onnx/vocab.txt": b"other"}
LOAD = """
import sys, gpt2zh, gpt2zh.hub
gpt2zh.hub._SECONDS_TO_ANSWER = float(sys.argv[1])
for name in sys.argv[2:]:
    try:
        print(gpt2zh.load_tokenizer(name).encode("好"))
    except gpt2zh.UserError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.silent:
            self.server.closing.wait()
            return
        listing = {"id": "some/bert", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
        bodies = {f"/some/bert/resolve/main/{name}": content for name, content in FILES.items()}
        bodies["/api/models/some/bert"] = json.dumps(listing).encode()
        bodies["/api/models/some/empty"] = json.dumps({**listing, "siblings": []}).encode()
        body = bodies.get(self.path.partition("?")[0])
        self.send_response(200 if body else 404)
        self.send_header("X-Error-Code" if not body else "X-Repo-Commit", COMMIT if body else "RepoNotFound")
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", len(body or b""))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.silent, server.closing = False, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_name_is_fetched_then_cached_and_each_failure_has_its_message(server, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
    environment |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def load(seconds, *names):
        command = [sys.executable, "-c", LOAD, str(seconds), *names]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60)
        return done.stdout.splitlines()

    found, missing, empty = load(30, "some/bert", "some/typo", "some/empty")
    assert found == "[3]" and "neither a path here nor a repository" in missing and "has none of" in empty
    assert [file.name for file in tmp_path.glob("hub/*/snapshots/*/*")] == ["vocab.txt"]
    server.silent = True
    cached, unreachable = load(0.2, "some/bert", "some/typo")
    assert cached == "[3]" and "could not be fetched" in unreachable


def test_a_mistyped_path_is_no_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work").mkdir()
    assert all(map(is_hub_name, ["gpt2", "uer/gpt2-chinese-poem", "Qwen/Qwen2.5-0.5B"]))
    paths = [
        "work",
        "work/tokenzier",
        "./x",
        "/x",
        "../x",
        "~/x",
        "a/b/c",
        "vocab.txt",
        "out/model.safetensors",
        "",
        "词表",
    ]
    assert not any(map(is_hub_name, paths))
