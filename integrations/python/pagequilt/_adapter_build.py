"""Compiles the PyTorch adapter, whose base classes change with every release, and caches it."""

import fcntl
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

from ._errors import InstallError

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE / "_adapter"
RELEASES = ((2, 10), (2, 11))


@dataclass(frozen=True)
class TorchBuild:
    folder: Path
    version: str
    commit: str
    cuda: str | None
    hip: str | None

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(each) for each in (spec and spec.submodule_search_locations) or []]


def _cuda_headers(torch: TorchBuild) -> list[Path]:
    """PyTorch's own dependencies have them all, in two places; a toolkit will do too."""
    major = str(torch.cuda).split(".")[0]
    homes = [
        root / each
        for root in _package_folders("nvidia")
        for each in (f"cu{major}", "cuda_runtime")
    ]
    homes += [each / "backends/nvidia" for each in _package_folders("triton")]
    homes += [Path(os.environ[each]) for each in ("CUDA_HOME", "CUDA_PATH") if each in os.environ]
    if nvcc := shutil.which("nvcc"):
        homes.append(Path(nvcc).resolve().parents[1])
    folders = [each / "include" for each in (*homes, Path("/usr/local/cuda"))]
    found = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folder = next((each for each in folders if (each / header).exists()), None)
        if folder is None:
            raise InstallError(
                f"pagequilt needs CUDA's header {header} to build its PyTorch adapter. Install "
                "triton, which has it, or set CUDA_HOME to a CUDA toolkit."
            )
        found.append(folder)
    return found


def flags_for(torch: TorchBuild) -> list[str]:
    major, minor = torch.release
    flags = ["-std=c++20", f"-DPAGEQUILT_TORCH_VERSION={major * 100 + minor}"]
    if torch.hip:
        flags += ["-DUSE_ROCM", "-D__HIP_PLATFORM_AMD__"]
        vendor = [Path(os.environ.get("ROCM_PATH", "/opt/rocm")) / "include"]
    else:
        vendor = _cuda_headers(torch)
    flags.append(f"-I{PACKAGE / 'include'}")
    return flags + [f"-isystem{each}" for each in (torch.folder / "include", *vendor)]


def _compiler() -> list[str]:
    named = os.environ.get("CXX")
    for each in [shlex.split(named)] if named else [["c++"], ["g++"], ["clang++"]]:
        if each and shutil.which(each[0]):
            return each
    raise InstallError(
        "pagequilt compiles its PyTorch adapter once, and "
        + (f"CXX={named} is not a program" if named else "found no C++ compiler")
        + ". Install g++ 11 or later (apt install g++), or name a compiler in CXX."
    )


def _hipify(folder: Path) -> None:
    hipify = importlib.import_module("torch.utils.hipify.hipify_python")
    for each in folder.iterdir():
        # One by one, since it would otherwise rename the files that it changes.
        changed = hipify.hipify(
            project_directory=str(folder),
            output_directory=str(folder),
            extra_files=[str(each)],
            includes=[],
            is_pytorch_extension=True,
            hipify_extra_files_only=True,
            show_progress=False,
        )
        Path(changed[str(each)].hipified_path).replace(each)


def _compile(torch: TorchBuild, output: Path) -> None:
    command = [*_compiler(), *flags_for(torch), "-O2", "-fPIC", "-shared", "-fvisibility=hidden"]
    with tempfile.TemporaryDirectory(dir=output.parent) as name:
        work = Path(name)
        shutil.copytree(SOURCES, work / "sources")
        # Most of the time goes on PyTorch's headers, so they are read once.
        files = sorted(each.name for each in SOURCES.glob("*.cpp"))
        (work / "all.cpp").write_text("".join(f'#include "sources/{each}"\n' for each in files))
        if torch.hip:
            with redirect_stdout(None):
                _hipify(work / "sources")
        # Both libraries are loaded by then, so the result names no folder, and can be shared.
        command += [
            "all.cpp",
            "-o",
            "built.so",
            f"-L{torch.folder / 'lib'}",
            f"-L{PACKAGE / 'lib'}",
        ]
        command += ["-lc10", "-lc10_hip" if torch.hip else "-lc10_cuda", "-ltorch_cpu"]
        command.append("-l:libpagequilt.so.0")
        done = subprocess.run(
            command, cwd=work, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode != 0:
            raise InstallError(
                f"pagequilt's adapter did not compile against PyTorch {torch.version}. It needs "
                f"g++ 11 or later, or a recent clang; name one in CXX.\n{shlex.join(command)}\n"
                + done.stderr[:3000]
            )
        with open(work / "built.so", "rb") as built:
            os.fsync(built.fileno())
        (work / "built.so").replace(output)


def _cache_folder() -> Path:
    if named := os.environ.get("PAGEQUILT_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "pagequilt"


def adapter_for(torch: TorchBuild) -> Path:
    """Compiles it unless that has been done. Of ranks that start together, one does."""
    if torch.release not in RELEASES:
        known = " and ".join(f"{major}.{minor}" for major, minor in RELEASES)
        raise InstallError(
            f"pagequilt supports PyTorch {known}, and this is {torch.version}. Install one of "
            "those, or a later pagequilt."
        )
    key = hashlib.sha256(
        repr((torch.version, torch.commit, torch.cuda, torch.hip)).encode()
        + repr((platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))).encode()
    )
    for each in sorted([*SOURCES.glob("*pp"), *(PACKAGE / "include/pagequilt").glob("*.h*")]):
        key.update(each.read_bytes())
    output = _cache_folder() / f"torch-{torch.version}-{key.hexdigest()[:16]}.so"
    try:
        if output.exists():
            return output
        output.parent.mkdir(parents=True, exist_ok=True)
        with open(output.with_suffix(".lock"), "a") as lock:
            # The lock goes with its process. Without locks each rank compiles, which is safe too.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                _compile(torch, output)
    except OSError as why:
        raise InstallError(
            f"pagequilt cannot build its PyTorch adapter in {output.parent}: {why}. Set "
            "PAGEQUILT_CACHE to a folder that can be written."
        ) from why
    return output
