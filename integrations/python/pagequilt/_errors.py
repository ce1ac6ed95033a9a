"""The package's exceptions."""

import json
from typing import Any


class Error(RuntimeError):
    """Any failure of pagequilt, or of the driver under it."""

    status = 0
    """The pq_status of status.h; 0 if the failure is not the C library's."""
    vendor_code = 0


class OutOfMemoryError(Error, MemoryError):
    """A request that could not be served. The pool works on."""

    report: dict[str, Any] | None = None
    """A pool's figures, `cause` and `advice`."""


class ArgumentError(Error, ValueError):
    """An argument or an option is wrong."""


class FileError(Error, ValueError):
    """A file is missing, unreadable, cut short or inconsistent."""


class InstallError(Error):
    """A framework could not be put on pagequilt. It is left as it was."""


_BY_STATUS: dict[int, type[Error]] = {
    1: OutOfMemoryError,
    2: ArgumentError,
    12: OutOfMemoryError,
    14: FileError,
}


def from_library(message: bytes, status: int, vendor_code: int, report: str | None) -> Error:
    made = _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
    made.status, made.vendor_code = status, vendor_code
    if isinstance(made, OutOfMemoryError) and report is not None:
        made.report = json.loads(report)
    return made
