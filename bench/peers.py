"""The allocators that are compared, and the plug-ins of those that come from other packages."""

import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

SOURCES = Path(__file__).with_name("allocators")


@dataclass(frozen=True)
class Contender:
    title: str
    argument: str
    """What the benchmark programs call it."""
    pairs: int = 200_000
    """How many allocations and frees give a steady time."""
    environment: dict[str, str] = field(default_factory=dict)
    keeps_memory: bool = True
    """If not, every pass is a first pass, and slow enough to run only once."""

    @property
    def ours(self) -> bool:
        return self.title.startswith("pagequilt")


DEFAULT = Contender("pagequilt", "pagequilt", pairs=4_000_000)
EAGER = Contender("pagequilt, stream_waits=eager", "pagequilt:stream_waits=eager")
AFFINITY = Contender("pagequilt, stream_affinity=on", "pagequilt:stream_affinity=on")
UNLIMITED = Contender("pagequilt, slack=unlimited", "pagequilt:slack=unlimited")
PLAIN = Contender("pagequilt, mode=plain", "pagequilt:mode=plain")
UNATTACHED = Contender("pagequilt, unattached", "unattached")


def _folder_of(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def toolkit() -> Path:
    nvcc = shutil.which("nvcc")
    return Path(nvcc).resolve().parents[1] if nvcc else Path("/usr/local/cuda")


def _compile(name: str, into: Path, headers: list[Path], libraries: list[Path]) -> str:
    output = into / f"{name}.so"
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-O2", "-DNDEBUG"]
    command += ["-fPIC", "-shared", str(SOURCES / f"{name}.cpp"), "-o", str(output)]
    command += [f"-isystem{each}" for each in (*headers, toolkit() / "include")]
    command += ["-Wl,--no-as-needed", *map(str, libraries)]
    command += [f"-Wl,-rpath,{each.parent}" for each in libraries]
    subprocess.run(command, check=True)
    return str(output)


def pytorch(into: Path) -> list[Contender]:
    if not ((torch := _folder_of("torch")) and (torch / "lib/libc10_cuda.so").exists()):
        print("PyTorch is left out. To add it, install a build for CUDA.", file=sys.stderr)
        return []
    libraries = [torch / "lib/libc10.so", torch / "lib/libc10_cuda.so"]
    plug_in = _compile("pytorch_peer", into, [torch / "include"], libraries)
    title = f"PyTorch {importlib.metadata.version('torch').split('+')[0]}"
    return [
        Contender(
            title + suffix,
            plug_in,
            environment=dict.fromkeys(("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"), setting),
        )
        for suffix, setting in (("", ""), (", expandable", "expandable_segments:True"))
    ]


def rmm(into: Path) -> list[Contender]:
    if not ((home := _folder_of("librmm")) and (logger := _folder_of("rapids_logger"))):
        print("RMM is left out. To add it: pip install 'librmm-cu13>=26.10'", file=sys.stderr)
        return []
    headers = [home / "include", home / "include/rapids", logger / "include"]
    libraries = [home / "lib64/librmm.so", logger / "lib64/librapids_logger.so"]
    plug_in = _compile("rmm_peer", into, headers, [*libraries, toolkit() / "lib64/libcudart.so"])
    return [Contender(f"RMM {(home / 'VERSION').read_text().strip()}", plug_in)]


def cuda_peers(into: Path) -> list[Contender]:
    """Builds the plug-ins in that folder."""
    with ThreadPoolExecutor() as builders:
        built = builders.map(lambda build: build(into), (pytorch, rmm))
    return [
        Contender("cudaMalloc", "cudaMalloc", pairs=4_000, keeps_memory=False),
        Contender("cudaMallocAsync", "cudaMallocAsync"),
        *(each for contenders in built for each in contenders),
    ]
