"""These tests run on the installed package. ci/python sets them up, with or without a GPU."""

import gc
import os
import subprocess
import sys
import textwrap

import pagequilt
import pytest

MIB = 2**20
GIB = 2**30
# install() changes the environment, for child processes.
UNTOUCHED = dict(os.environ)
SIMULATED = "runtime_stand_in" in os.environ.get("LD_PRELOAD", "")
needs_kernels = pytest.mark.skipif(SIMULATED, reason="needs a real GPU")


@pytest.fixture(scope="session")
def installed():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() and "PAGEQUILT_TEST_REQUIRE" not in os.environ:
        pytest.skip("PyTorch has no GPU")
    pagequilt.torch.install()
    torch.cuda.init()
    return torch


@pytest.fixture
def torch(installed):
    """PyTorch on pagequilt, with nothing cached."""
    gc.collect()
    installed.cuda.empty_cache()
    installed.cuda.reset_peak_memory_stats()
    yield installed
    installed.cuda.synchronize()
    installed.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder of the test's own, where `script` is main.py, and gives its output."""

    def run(*words, script=None, status=0, **environment):
        if script is not None:
            (tmp_path / "main.py").write_text(textwrap.dedent(script))
        done = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env=UNTOUCHED | environment,
            capture_output=True,
            text=True,
            timeout=200,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return (done.stdout if status == 0 else done.stderr).strip()

    return run


def filled(torch, nbytes, value):
    """By a copy, which unlike a kernel works in simulation too."""
    return torch.full((nbytes,), value, dtype=torch.uint8).cuda()


def empty(torch, nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def hold_up(torch):
    """Keeps the current stream busy for about a quarter of a second."""
    torch.cuda._sleep(500_000_000)
