"""Runs `pagequilt conform` as a user does, in a folder of the test's own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PAGEQUILT_BUILD", SOURCE / "build/release"))
BROKEN = BUILD / "lib/libpagequilt_broken.so"
STORED = SOURCE / "conformance/tests/format_1"

# The first maps a page, which is where the defects that end a process strike. The second does not.
MAPS = "driver.vmm.aliases_show_the_same_bytes"
PLAIN = "driver.streams.the_default_ones_work"


class Finished:
    def __init__(self, process):
        self.status = process.returncode
        self.output = process.stdout
        self.errors = process.stderr

    @property
    def report(self):
        return json.loads(self.output)

    @property
    def statuses(self):
        return {case["name"]: case["status"] for case in self.report["cases"]}


@pytest.fixture
def conform(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in list(os.environ):
        if name.startswith(("PAGEQUILT_CONF", "OMPI_", "PMI_", "SLURM_")):
            monkeypatch.delenv(name)

    def run(*flags, backend=BROKEN, only=(), defect=None, as_json=True, **environment):
        if defect:
            environment["BROKEN_BACKEND"] = defect
        words = [BUILD / "bin/pagequilt", "conform", *flags]
        words += ["--backend", backend] if backend else []
        words += ["--filter", ",".join(only)] if only else []
        words += ["--json"] if as_json else []
        return Finished(
            subprocess.run(
                words,
                env=os.environ | environment,
                capture_output=True,
                text=True,
                timeout=250,
                check=False,
            )
        )

    return run
