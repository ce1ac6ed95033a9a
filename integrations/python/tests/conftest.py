"""These tests run on the installed package. ci/python sets them up, with or without a GPU."""

import gc
import importlib.metadata
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pagequilt
import pytest
from pagequilt import _adapter_build

MIB = 2**20
GIB = 2**30
# install() changes the environment, for child processes.
UNTOUCHED = dict(os.environ)
SIMULATED = "runtime_stand_in" in os.environ.get("LD_PRELOAD", "")
needs_kernels = pytest.mark.skipif(SIMULATED, reason="needs a real GPU")


def torch_release():
    try:
        return tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return 0, 0


def since(minor):
    return pytest.mark.skipif(torch_release() < (2, minor), reason=f"new in PyTorch 2.{minor}")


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

    def run(*words, script=None, status=0, both=False, **environment):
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
        if both:
            return done.stdout.strip(), done.stderr.strip()
        return (done.stdout if status == 0 else done.stderr).strip()

    return run


@pytest.fixture
def launch(python, installed):
    """Runs a script under the launcher, with those options, and gives its output."""

    def run(script, conf="", **more):
        return python(
            "-m", "pagequilt", "--strict", "--conf", conf, "main.py", script=script, **more
        )

    return run


@pytest.fixture
def as_in_pytorch(python, launch):
    """Gives the lines that a script prints, which must be the same under both allocators."""

    def run(script, **environment):
        ours = launch(script, **environment).splitlines()
        assert ours == python("main.py", **environment).splitlines()
        return ours

    return run


def pinned(torch, nbytes, value=0):
    return torch.full((nbytes,), value, dtype=torch.uint8, pin_memory=True)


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


@pytest.fixture(scope="session")
def extension(installed, tmp_path_factory):
    """The path of calls_without_python.cpp, compiled."""
    build = _adapter_build.installed_torch()
    source = Path(__file__).with_name("calls_without_python.cpp")
    output = tmp_path_factory.mktemp("extension") / "calls.so"
    libraries = [f"-L{build.folder}/lib", "-lc10", "-lc10_cuda"]
    command = ["c++", *_adapter_build.flags_for(build), "-shared", "-fPIC", source, "-o", output]
    subprocess.run([*command, *libraries], check=True)
    return str(output)
