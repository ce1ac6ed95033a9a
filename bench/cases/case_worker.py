"""One allocator's process. For each name that it reads, it forks a process that runs that case.

So each case has a new allocator, and PyTorch is imported once. Every answer is a line of JSON.
"""

import json
import os
import signal
import sys
from dataclasses import asdict

import graphs  # noqa: F401
import host_memory  # noqa: F401
import jobs_and_limits  # noqa: F401
import replays  # noqa: F401
import serving  # noqa: F401
import sharing  # noqa: F401
import streams  # noqa: F401
import torch
from case import CASES, hold_up, ones

MOST_SECONDS = 60


def say(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


def run(name: str) -> None:
    # The first launch of a kernel loads it, which may wait for the device.
    ones(1).add(1)
    ones(1 << 20).add(1)
    hold_up(0)
    torch.cuda.Stream().synchronize()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    say(allocator=torch.cuda.get_allocator_backend())
    sys.stdin.readline()  # Its turn.
    signal.alarm(MOST_SECONDS)
    for figure in CASES[name].program():
        say(figure=asdict(figure))


def main() -> None:
    say(cases={name: each.conf for name, each in CASES.items()})
    while name := sys.stdin.readline().strip():
        if os.fork() == 0:
            run(name)
            os._exit(0)
        say(status=os.waitstatus_to_exitcode(os.wait()[1]))


if __name__ == "__main__":
    main()
