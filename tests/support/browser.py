"""Open a local page in headless Chromium."""

import os
import shutil
import subprocess
import tempfile

import pytest
from selectolax.lexbor import LexborHTMLParser


def opened(file):
    """The page's tree once its scripts have run, and what it wrote to the console: errors and refused requests."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
            *("--disable-background-networking", "--disable-component-update", f"--user-data-dir={profile}"),
            *("--enable-logging=stderr", "--window-size=1300,1000", "--dump-dom"),
            # As root, Chromium does not start with its sandbox.
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        done = subprocess.run([chromium, *flags, file.as_uri()], capture_output=True, timeout=120, check=True)
    console = [line for line in done.stderr.decode(errors="replace").splitlines() if ":CONSOLE" in line]
    return LexborHTMLParser(done.stdout.decode()), console
