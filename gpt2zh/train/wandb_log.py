"""The run in wandb. Nothing that goes wrong here stops training."""

import netrc
import os
import textwrap
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from threading import Event, Thread
from typing import Any

from gpt2zh.terminal import say
from gpt2zh.train.config import Config

_PROBE_SECONDS = 3
_INIT_SECONDS = 10
# Each validation logs the table anew, so without a limit the disk used would grow with their square.
_MOST_SAMPLES = 300


class WandbLog:
    def __init__(self, config: Config, folder: Path, run_id: str) -> None:
        self._run: Any = None
        mode: str = config.wandb.mode
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE") or "online"
        if mode == "disabled":
            return
        import wandb

        os.environ.setdefault("WANDB_SILENT", "true")
        # Tables wait there until they are uploaded. The default is in the home folder, which a job may not keep.
        os.environ.setdefault("WANDB_DATA_DIR", str(folder.resolve() / "wandb"))
        # An offline run should send nothing. wandb's service reads this as it starts, before we know the mode.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if mode == "online" and (reason := _why_not_online()):
            say(f"wandb: {reason}, so the run is logged offline in {folder / 'wandb'}.")
            mode = "offline"
        for attempt in dict.fromkeys([mode, "offline"]):
            try:
                self._start(config, folder, run_id, attempt)
                return
            except Exception as error:
                then = "Training goes on without it" if attempt == "offline" else "Logging offline instead"
                say(f"wandb could not start ({textwrap.shorten(str(error), 120)}). {then}.")
                # Its service would hold on to the run's id.
                with suppress(Exception):
                    wandb.teardown()

    def _start(self, config: Config, folder: Path, run_id: str, mode: Any) -> None:
        import wandb

        self._run = wandb.init(
            project=config.wandb.project or os.environ.get("WANDB_PROJECT") or "gpt2zh",
            name=config.wandb.name or os.environ.get("WANDB_NAME") or folder.resolve().name,
            id=run_id,
            resume="allow" if mode == "online" else None,
            mode=mode,
            dir=folder,
            config=config.model_dump(),
            allow_val_change=True,
            settings=wandb.Settings(console="off", init_timeout=_INIT_SECONDS),
        )
        # wandb drops rows from before its own last step, which a resume repeats. So the axis is ours.
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")
        if mode == "online":
            say(f"wandb: {self._run.url}")

    def add(self, row: dict[str, Any]) -> None:
        if self._run:
            with self._guarded():
                self._run.log(row)

    def add_samples(self, step: int, samples: list[dict[str, Any]]) -> None:
        if self._run:
            import wandb

            columns = ["step", "prompt", "text"]
            data = [[row[name] for name in columns] for row in samples[-_MOST_SAMPLES:]]
            with self._guarded():
                self._run.log({"step": step, "samples": wandb.Table(columns=[*columns], data=data)})

    def set_summary(self, summary: dict[str, float]) -> None:
        if self._run:
            with self._guarded():
                self._run.summary.update(summary)

    def close(self, *, failed: bool) -> None:
        if self._run:
            with suppress(Exception):
                self._run.finish(exit_code=int(failed))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"wandb stopped working ({error}). Training goes on, and metrics.jsonl has every row.")
            self._run = None


def _why_not_online() -> str | None:
    import wandb

    try:
        server = wandb.setup().settings.base_url
    except Exception:
        # Starting offline then fails too, and says why.
        return "it could not be set up"
    if not (os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE") or _logged_in(server)):
        return "there is no API key (`wandb login` sets one)"
    answered = Event()

    def probe() -> None:
        with suppress(OSError, HTTPException):
            # Any answer will do, an error page too.
            with suppress(urllib.error.HTTPError):
                urllib.request.urlopen(server, timeout=_PROBE_SECONDS).close()
            answered.set()

    # In a thread, because no timeout covers a name look-up that hangs.
    thread = Thread(target=probe, daemon=True)
    thread.start()
    thread.join(_PROBE_SECONDS)
    return None if answered.is_set() else f"{server} does not answer"


def _logged_in(server: str) -> bool:
    try:
        return netrc.netrc(os.environ.get("NETRC")).authenticators(urllib.parse.urlsplit(server).netloc) is not None
    except (OSError, netrc.NetrcParseError):
        return False
