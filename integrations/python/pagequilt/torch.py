"""Puts PyTorch's device and pinned memory on pagequilt."""

import ctypes
import importlib
import os
from pathlib import Path

from . import _core, _inheritance
from ._adapter_build import TorchBuild, adapter_for
from ._errors import InstallError

_TOO_LATE = (
    "PyTorch has started CUDA already, with another allocator. Call pagequilt.torch.install() "
    "before the first use of the GPU, or run the program with `python -m pagequilt`."
)


def _installed_build() -> TorchBuild:
    try:
        torch = importlib.import_module("torch")
    except ImportError as why:
        raise InstallError(f"PyTorch cannot be imported: {why}") from why
    return TorchBuild(
        Path(torch.__path__[0]),
        str(torch.__version__),
        torch.version.git_version,
        torch.version.cuda,
        torch.version.hip,
    )


def has_gpu_support() -> bool:
    """Whether the installed PyTorch is built for CUDA or ROCm."""
    build = _installed_build()
    return bool(build.cuda or build.hip)


def _is_set(*variables: str) -> bool:
    """As PyTorch reads its own switches."""
    return any(
        os.environ.get(each, "").lower() in ("1", "y", "yes", "t", "true") for each in variables
    )


def install(options: str = "") -> None:
    """Makes pagequilt PyTorch's allocator, here and in child processes.

    Call it before the first use of the GPU; a second call does nothing. `options` are added to
    PAGEQUILT_CONF, and apply to shared pools that have yet to be made. The first call with a new
    PyTorch compiles an adapter. After an InstallError, PyTorch works as it did.
    """
    _core.check_options(options)
    if not has_gpu_support():
        raise InstallError("this PyTorch is for the CPU only. Install a build for CUDA or ROCm.")
    cuda = importlib.import_module("torch.cuda")
    if cuda.get_allocator_backend() != "pagequilt":
        if cuda.is_initialized():
            raise InstallError(_TOO_LATE)
        path = adapter_for(_installed_build())
        try:
            adapter = ctypes.PyDLL(str(path))
        except OSError as why:
            raise InstallError(f"pagequilt's adapter does not load: {why}. Delete {path}.") from why
        all_registered = _is_set(
            "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
            "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
        )
        if not adapter.pq_torch_install(_is_set("PAGEQUILT_PLAIN_GRAPHS"), all_registered):
            raise InstallError(_TOO_LATE)
    elif options and cuda.is_initialized():
        raise InstallError("options come too late: PyTorch has started CUDA already.")
    _inheritance.configure(options)
    _inheritance.pass_on("torch")
