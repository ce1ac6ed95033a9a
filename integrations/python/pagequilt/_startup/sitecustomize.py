"""Python runs this at start-up in each child of a program on pagequilt, through PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    # Another Python, which does not have the package, runs as it would have.
    package = importlib.util.find_spec("pagequilt")
    folders = package.submodule_search_locations if package else None
    if folders and importlib.machinery.PathFinder.find_spec("_core", list(folders)):
        importlib.import_module("pagequilt._inheritance").take_up()

    # The system's own module of this name, which this one hides.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden is not None and hidden.loader is not None:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])


_start()
