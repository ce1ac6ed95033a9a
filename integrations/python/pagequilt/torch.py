"""Puts PyTorch's device and pinned memory on pagequilt, and lets its tensors leave the device."""

import ctypes
import functools
import importlib
from typing import Any

from . import _core, _inheritance, _torch_sharing, _vllm, memory_saver
from ._adapter_build import adapter_for, installed_torch
from ._errors import InstallError
from ._inheritance import is_set
from ._torch_offload import offload, overflow
from ._torch_tags import graph, region, release, sleep, wake

__all__ = [
    "graph",
    "has_gpu_support",
    "install",
    "offload",
    "overflow",
    "region",
    "release",
    "sleep",
    "wake",
]

_TOO_LATE = (
    "PyTorch has started CUDA already, with another allocator. Call pagequilt.torch.install() "
    "before the first use of the GPU, or run the program with `python -m pagequilt`."
)


def has_gpu_support() -> bool:
    """Whether the installed PyTorch is built for CUDA or ROCm."""
    build = installed_torch()
    return bool(build.cuda or build.hip)


def _route_mem_get_info(torch: Any) -> None:
    """PyTorch's own asks the driver, which knows nothing of the pool's limit."""

    @functools.wraps(torch.cuda.memory.mem_get_info)
    def mem_get_info(device: object = None) -> object:
        torch.cuda.init()
        index = torch.cuda._get_device_index(device, optional=True)
        return torch.accelerator.get_memory_info(index if index >= 0 else None)

    torch.cuda.mem_get_info = torch.cuda.memory.mem_get_info = mem_get_info


def _attach_new_streams(torch: Any, adapter: ctypes.PyDLL) -> None:
    """A stream that only reads the tensors of others would never come to the allocator's notice."""
    theirs, attach = torch.cuda.Stream.__new__, adapter.pq_torch_attach_stream
    attach.argtypes, attach.restype = [ctypes.c_int, ctypes.c_int64], None

    @functools.wraps(theirs)
    def new_stream(*given: object, **named: object) -> object:
        stream = theirs(*given, **named)
        # Other arguments name an existing stream, as current_stream() and ExternalStream do.
        if named.keys() <= {"device", "priority"}:
            attach(stream.device_index, stream.stream_id)
        return stream

    torch.cuda.Stream.__new__ = staticmethod(new_stream)


def install(options: str = "") -> None:
    """Makes pagequilt PyTorch's allocator, here and in child processes.

    Call it before the first use of the GPU; a second call does nothing. `options` are added to
    PAGEQUILT_CONF, and apply to shared pools that have yet to be made. The first call with a new
    PyTorch compiles an adapter. After an InstallError, PyTorch works as it did.
    """
    _core.check_options(options)
    build = installed_torch()
    torch = importlib.import_module("torch")
    cuda = torch.cuda
    if not has_gpu_support() or cuda.get_allocator_backend() != "pagequilt":
        if cuda.is_initialized():
            raise InstallError(_TOO_LATE)
        path = adapter_for(build)
        try:
            adapter = ctypes.PyDLL(str(path))
        except OSError as why:
            raise InstallError(f"pagequilt's adapter does not load: {why}. Delete {path}.") from why
        all_registered = is_set(*_inheritance.ALL_REGISTERED)
        if not adapter.pq_torch_install(is_set("PAGEQUILT_PLAIN_GRAPHS"), all_registered):
            raise InstallError(_TOO_LATE)
        if not is_set("PAGEQUILT_NATIVE_COPIES"):
            adapter.pq_torch_take_over_copies()
        _route_mem_get_info(torch)
        _attach_new_streams(torch, adapter)
        _torch_sharing.count_off_early(torch)
    elif options and cuda.is_initialized():
        raise InstallError("options come too late: PyTorch has started CUDA already.")
    _inheritance.configure(options)
    _inheritance.pass_on("torch")
    _vllm.watch()
    memory_saver.watch()
