"""How a choice reaches child processes: through the environment, and a hook on their imports."""

import importlib
import importlib.abc
import importlib.util
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from . import _core
from ._errors import InstallError

VARIABLE = "PAGEQUILT_FRAMEWORKS"
STARTUP = str(Path(__file__).parent / "_startup")


def _add(variable: str, item: str, separator: str, *, first: bool = False) -> None:
    items = [each for each in os.environ.get(variable, "").split(separator) if each]
    if item not in items:
        os.environ[variable] = separator.join([item, *items] if first else [*items, item])


def configure(options: str) -> None:
    """Adds to PAGEQUILT_CONF, unless the result would be invalid."""
    _core.check_options(options)
    before = os.environ.get("PAGEQUILT_CONF", "")
    if options and not f",{before}".endswith(f",{options}"):
        os.environ["PAGEQUILT_CONF"] = f"{before},{options}" if before else options


def pass_on(*frameworks: str) -> None:
    for each in frameworks:
        _add(VARIABLE, each, ",")
    _add("PYTHONPATH", STARTUP, os.pathsep, first=True)


def _install(framework: str) -> None:
    adapter = importlib.import_module(f"pagequilt.{framework}")
    if framework == "torch" and not adapter.has_gpu_support():
        warnings.warn("this PyTorch is for the CPU only, so pagequilt is not used", stacklevel=1)
        return
    try:
        adapter.install()
    except InstallError as why:
        # A program might catch an exception from its import, and be left with half a framework.
        raise SystemExit(f"pagequilt: {why}") from None


class _AfterImport(importlib.abc.MetaPathFinder):
    """Importing a framework any sooner would come before what the program sets up for it."""

    def __init__(self, frameworks: set[str]) -> None:
        self._awaited = frameworks
        self._searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # The import system calls finders under its lock.
        if fullname not in self._awaited or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            if module.__name__ == fullname:
                _install(fullname)

        loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


def take_up() -> None:
    """Follows the choice of the process that started this one."""
    chosen = {"torch", "cupy"} & set(os.environ.get(VARIABLE, "").split(","))
    for each in chosen & set(sys.modules):
        _install(each)
    sys.meta_path.insert(0, _AfterImport(chosen))
