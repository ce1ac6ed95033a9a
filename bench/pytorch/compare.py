"""Runs real PyTorch jobs on pagequilt and on PyTorch's own allocators, in turn, and prints tables.

It needs the pagequilt package, PyTorch and safetensors, and an idle GPU of 80 GB.
"""

import argparse
import bisect
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

GIB = 2**30
JOBS = ("training", "decoding", "serving")
HELD_OUT_JOBS = ("diffusion", "experts", "segmentation", "compiled")
BATCHES = range(1, 256)
CAPS = (1.03, 1.06, 1.1, 1.2, 1.35, 1.5)


class Allocator:
    def __init__(self, name: str, *, theirs: str = "", ours: str | None = None) -> None:
        self.name = name
        launcher = ["-m", "pagequilt", f"--conf={ours}"] if ours is not None else []
        self._process = subprocess.Popen(
            [sys.executable, *launcher, Path(__file__).with_name("worker.py")],
            env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": theirs},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def send(self, *call: object) -> None:
        print(json.dumps(call), file=self._process.stdin, flush=True)

    def receive(self) -> Any:
        assert self._process.stdout is not None
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self.name} has failed"))

    def __call__(self, *call: object) -> Any:
        self.send(*call)
        return self.receive()


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: object) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def compare_jobs(allocators: list[Allocator], jobs: tuple[str, ...], passes: int) -> dict[str, int]:
    """Returns each job's peak of live bytes."""
    heading("Job (peak live)", *(each.name for each in allocators))
    live, held, times = {}, [], []
    for job in jobs:
        memory = [each("start", job) for each in allocators]
        # Taking turns spreads the clock's drift over all alike.
        rounds = [[each("timed_pass") for each in allocators] for _ in range(passes)]
        for each in allocators:
            each("finish")
        live[job] = memory[0]["live"]
        held.append([each["held"] / GIB for each in memory])
        times.append([statistics.median(each) * 1000 for each in zip(*rounds, strict=True)])
        cells = [f"{gib:.2f} GiB, {ms:.2f} ms" for gib, ms in zip(held[-1], times[-1], strict=True)]
        row(f"{job} ({live[job] / GIB:.2f} GiB)", *cells)
    means = [map(statistics.geometric_mean, zip(*each, strict=True)) for each in (held, times)]
    row("geometric mean", *(f"{gib:.2f} GiB, {ms:.2f} ms" for gib, ms in zip(*means, strict=True)))
    return live


def compare_caps(allocators: list[Allocator], job: str, live: int) -> None:
    heading(f"Cap on {job}, over peak live", *(each.name for each in allocators))
    done: set[Allocator] = set()
    for cap in CAPS:
        done |= {
            each for each in allocators if each not in done and each("fits", job, int(cap * live))
        }
        row(cap, *("finishes" if each in done else "out of memory" for each in allocators))
        if len(done) == len(allocators):
            return


def compare_largest_batch(allocators: list[Allocator]) -> None:
    def largest(on: Allocator) -> int:
        return bisect.bisect_left(BATCHES, True, key=lambda batch: not on("fits_batch", batch))

    heading("", *(each.name for each in allocators))
    row(f"The largest training batch that fits, up to {BATCHES[-1]}", *map(largest, allocators))


def compare_loaders(on: Allocator) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "weights.safetensors")
        on("write_weights", path)
        heading(
            f"Loading a cached file of {os.path.getsize(path) / GIB:.2f} GiB", "first", "median"
        )
        for name, seconds in on("load_weights", path).items():
            row(name, f"{seconds[0] * 1000:.0f} ms", f"{statistics.median(seconds) * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=7, help="timed passes of each job")
    parser.add_argument(
        "--also", nargs="+", default=[], metavar="OPTIONS", help="more of pagequilt"
    )
    parser.add_argument(
        "--held-out", action="store_true", help="the jobs of other_jobs.py, and the largest batch"
    )
    options = parser.parse_args()
    jobs = HELD_OUT_JOBS if options.held_out else JOBS
    allocators = [
        Allocator("pagequilt", ours=""),
        Allocator("default"),
        Allocator("expandable_segments", theirs="expandable_segments:True"),
        Allocator("cudaMallocAsync", theirs="backend:cudaMallocAsync"),
        *(Allocator(f"pagequilt {each}", ours=each) for each in options.also),
    ]
    for each in allocators:
        each.send("warm_up", jobs)
    for each in allocators:
        print(f"{each.name}: {', '.join(each.receive())}")
    live = compare_jobs(allocators, jobs, options.passes)
    if options.held_out:
        return compare_largest_batch(allocators[:3])
    compare_loaders(allocators[0])
    # cudaMallocAsync's cap counts only live bytes.
    compare_caps(allocators[:3], "training", live["training"])


if __name__ == "__main__":
    main()
