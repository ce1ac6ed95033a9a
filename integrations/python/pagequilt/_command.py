"""The `pagequilt` command, which is a native program."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def become(program: str | Path, words: list[str]) -> NoReturn:
    # Python ignores these, and exec would keep that.
    for each in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(each, signal.SIG_DFL)
    os.execv(program, words)


def main() -> NoReturn:
    become(Path(__file__).parent / "bin" / "pagequilt", ["pagequilt", *sys.argv[1:]])
