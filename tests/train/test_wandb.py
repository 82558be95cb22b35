import http.server
import json
import os
import signal
import socket
import struct
import threading
from functools import partial
from pathlib import Path

import pytest
import yaml
from wandb.proto.wandb_internal_pb2 import Record

from tests.support import faults


def records(file):
    """An offline run is a 7-byte header, then LevelDB log blocks of 32 KiB around protobuf records."""
    content, position, record = file.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (room := 32768 - position % 32768) < 7:
            position += room
            continue
        _, size, part = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : position + 7 + size]
        position += 7 + size
        if part in (1, 4) and position <= len(content):
            yield Record.FromString(record)
            record = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(run):
    """The ids of the offline runs, and their rows."""
    files = sorted(run.out.glob("wandb/offline-run-*/*.wandb"))
    rows = [values(record.history.item) for file in files for record in records(file) if record.HasField("history")]
    return [file.stem for file in files], rows


def assert_holds_every_row(rows, run):
    for written in run.rows():
        assert any(written.items() <= row.items() for row in rows), written


def test_without_a_key_one_offline_run_holds_the_logged_values(new_run):
    run = new_run({"wandb.mode": "auto", "eval.every": 4}).train(ranks=2)
    ids, rows = logged(run)
    assert len(ids) == 1 and run.output.count("no API key") == 1
    assert [row["train/loss"] for row in rows if "train/loss" in row] == run.series()
    assert_holds_every_row(rows, run)
    tables = [json.loads(file.read_bytes()) for file in run.out.glob("wandb/offline-run-*/files/media/table/*")]
    samples = [list(json.loads(line).values()) for line in (run.out / "samples.jsonl").read_bytes().splitlines()]
    assert len(samples) == 6 and samples in [table["data"] for table in tables]

    (file,) = run.out.glob("wandb/offline-run-*/*.wandb")
    written = list(records(file))
    assert any(record.metric.glob_name == "*" and record.metric.step_metric == "step" for record in written)
    assert all("step" in row for row in rows)
    config = values(item for record in written for item in record.run.config.update)
    resolved = yaml.safe_load((run.out / "config.yaml").read_bytes())
    assert resolved.items() <= config.items() and config["optim"]["lr"] > 0
    staged = [entry.local_path for record in written for entry in record.artifact.manifest.contents]
    assert len(staged) == 2 and all(Path(path).is_relative_to(run.out) and Path(path).exists() for path in staged)


def test_the_summary_covers_earlier_jobs_too(new_run):
    run = new_run({"wandb.mode": "offline", "eval.every": 2})
    run.train(prelude=partial(faults.stop_at, 5)).train({"eval.every": 0})
    newest = max(run.out.glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns)
    summary = values(item for record in records(newest) for item in record.summary.update)
    assert summary["best/val_loss"] == min(run.series("val/loss")) and summary["best/step"] == 4
    assert (summary["run/jobs"], summary["run/rollbacks"], summary["train/loss"]) == (2, 0, run.series()[-1])


def kill_with_wandbs_service():
    """As when the machine is taken away: nothing gets to write out its buffers."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        child.kill()
    faults.send_self(signal.SIGKILL)


def test_a_resume_continues_the_same_run_and_drops_no_rows(new_run):
    run = new_run({"wandb.mode": "offline", "checkpoint.every": 4, "train.steps": 12})
    run.train(prelude=partial(faults.stop_at, 2))
    run.start(prelude=partial(faults.at_step, 7, kill_with_wandbs_service)).wait()
    ids, rows = logged(run.train())
    assert len(set(ids)) == 1 and run.steps() == list(range(1, 13))
    assert_holds_every_row(rows, run)
    assert sum(row["step"] == 1 for row in rows) == 1


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("server", ["silent", "refusing"])
def test_with_a_key_and_no_working_server_it_goes_offline(new_run, monkeypatch, server):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        http.server.HTTPServer(("127.0.0.1", 0), Refusing) as refusing,
    ):
        threading.Thread(target=refusing.serve_forever, daemon=True).start()
        port = (silent if server == "silent" else refusing.socket).getsockname()[1]
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        run = new_run({"wandb.mode": "auto"}).train()
        refusing.shutdown()
    assert "offline" in run.output
    assert_holds_every_row(logged(run)[1], run)


def test_training_goes_on_when_wandb_cannot_be_set_up(new_run, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "soon")
    run = new_run({"wandb.mode": "auto"}).train()
    assert "could not be set up" in run.output and "Traceback" not in run.output and len(run.series()) == 8


def print_error_reporting_at_setup():
    import wandb

    del os.environ["WANDB_ERROR_REPORTING"]

    def setup():
        print("error reporting:", os.environ.get("WANDB_ERROR_REPORTING"), flush=True)
        os._exit(0)

    wandb.setup = setup


def test_error_reporting_is_off_before_wandbs_service_starts(new_run):
    assert (
        "error reporting: false" in new_run({"wandb.mode": "auto"}).train(prelude=print_error_reporting_at_setup).output
    )


def test_a_resume_takes_metrics_that_another_tool_has_rewritten(new_run):
    run = new_run({"wandb.mode": "offline", "eval.every": 2}).train(prelude=partial(faults.stop_at, 4))
    rows = [{key: str(value) for key, value in row.items()} for row in run.rows()] + [
        {"step": 4, "val/loss": 9},
        [],
        {},
    ]
    (run.out / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    assert run.train({"eval.every": 0}).steps() == list(range(1, 9))


def test_disabled_writes_nothing(new_run):
    assert "wandb" not in os.listdir(new_run().train().out)
