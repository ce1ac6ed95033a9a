"""One allocator's process. It answers each line of JSON with another."""

import gc
import json
import sys
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import jobs
import other_jobs
import pagequilt
import torch
from jobs import Pass
from safetensors.torch import load_file, save_file

JOBS = jobs.JOBS | other_jobs.JOBS


class Worker:
    def __init__(self) -> None:
        self._pass: Pass | None = None

    def warm_up(self, names: list[str]) -> list[str]:
        """Loads the libraries' kernels, so that their memory counts against no job."""
        for name in names:
            self._pass = JOBS[name]()
            self.timed_pass()
            self.finish()
        return [torch.cuda.get_allocator_backend(), torch.cuda.get_device_name(), torch.__version__]

    def start(self, name: str) -> dict[str, int]:
        """Sets a job up, and runs two passes for their peak. No other process may be active."""
        torch.cuda.reset_peak_memory_stats()
        free = lowest = torch.cuda.mem_get_info()[0]
        before = torch.cuda.memory_reserved()
        self._pass = JOBS[name]()
        for _ in range(2):
            for _ in self._pass():
                lowest = min(lowest, torch.cuda.mem_get_info()[0])
        torch.cuda.synchronize()
        # The driver is asked between steps, so the allocator's own peak stands in for one within.
        held = max(free - lowest + before, torch.cuda.max_memory_reserved())
        return {"held": held, "live": torch.cuda.max_memory_allocated()}

    def timed_pass(self) -> float:
        """Seconds a step."""
        assert self._pass is not None
        gc.disable()
        start = time.perf_counter()
        steps = sum(1 for _ in self._pass())
        torch.cuda.synchronize()
        gc.enable()
        return (time.perf_counter() - start) / steps

    def finish(self) -> None:
        self._pass = None
        gc.collect()
        torch.cuda.synchronize()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()

    def fits(self, name: str, cap: int) -> bool:
        torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
        finished = self._finishes(lambda: list(JOBS[name]()()))
        torch.cuda.set_per_process_memory_fraction(1.0)
        return finished

    def fits_batch(self, batch: int) -> bool:
        """Four steps of training, on the whole device."""
        return self._finishes(lambda: list(islice(jobs.training(batch)(), 4)))

    def _finishes(self, work: Callable[[], object]) -> bool:
        try:
            work()
            finished = True
        except torch.OutOfMemoryError:
            finished = False
        self.finish()
        return finished

    def write_weights(self, path: str) -> None:
        """4 GiB, in the proportions of a language model's tensors."""
        rows = [16384] + [4096, 4096, 11264, 11264] * 16 + [16384]
        tensors = {f"bias.{index}": torch.ones(4096) for index in range(64)}
        for index, each in enumerate(rows):
            tensors[f"weight.{index}"] = torch.randn(each, 4096, device="cuda").bfloat16().cpu()
        save_file(tensors, path)

    def load_weights(self, path: str) -> dict[str, list[float]]:
        """Both loaders in turn, each from an empty cache of device memory."""
        loaders: dict[str, Callable[[], dict[str, torch.Tensor]]] = {
            "safetensors load_file": lambda: load_file(path, device="cuda"),
            "pagequilt.load_safetensors": lambda: pagequilt.load_safetensors(path, progress=False),
        }
        seconds: dict[str, list[float]] = {name: [] for name in loaders}
        for _ in range(3):
            loaded = []
            self.finish()
            for name, load in loaders.items():
                start = time.perf_counter()
                loaded.append(load())
                torch.cuda.synchronize()
                seconds[name].append(time.perf_counter() - start)
            if not all(each.equal(loaded[1][name]) for name, each in loaded[0].items()):
                raise RuntimeError("the loaders disagree")
        return seconds


def main() -> None:
    worker = Worker()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        answer: Any = getattr(worker, name)(*arguments)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
