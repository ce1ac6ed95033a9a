"""Reads and checks what safetensors files say they hold. It touches none of their data."""

import json
import math
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import FileError

LARGEST_HEADER = 100_000_000

# The format's name for a type: its bits, and PyTorch's name.
DTYPES = {
    "BOOL": (8, "bool"),
    "U8": (8, "uint8"),
    "I8": (8, "int8"),
    "U16": (16, "uint16"),
    "I16": (16, "int16"),
    "U32": (32, "uint32"),
    "I32": (32, "int32"),
    "U64": (64, "uint64"),
    "I64": (64, "int64"),
    "F16": (16, "float16"),
    "BF16": (16, "bfloat16"),
    "F32": (32, "float32"),
    "F64": (64, "float64"),
    "C64": (64, "complex64"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F4": (4, "float4_e2m1fn_x2"),
}


@dataclass(frozen=True)
class Entry:
    name: str
    dtype: str
    """PyTorch's name for it."""
    shape: tuple[int, ...]
    offset: int
    """In the file."""
    nbytes: int


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made:
            raise ValueError(f"it has {key!r:.100} twice")
        made[key] = value
    return made


def _whole_number(digits: str) -> int:
    if len(digits) > 100:
        raise ValueError(f"it has a number of {len(digits)} digits")
    return int(digits)


def _parse_object(text: bytes) -> dict[str, Any]:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats, parse_int=_whole_number)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as why:
        raise ValueError(f"its JSON is malformed: {why}") from None
    if not isinstance(document, dict):
        raise ValueError("its JSON is not an object")  # noqa: TRY004 (the file is at fault)
    return document


def _are_counts(values: object, most: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) <= most
        and all(type(each) is int and 0 <= each < 2**63 for each in values)
    )


def _entry(name: str, fields: Any, data_start: int) -> Entry:
    tensor = f"tensor {name!r:.100}"
    if not isinstance(fields, dict) or not _are_counts(fields.get("shape"), 64):
        raise ValueError(f"{tensor} has no valid shape")
    ends = fields.get("data_offsets", [])
    if not _are_counts(ends, 2) or len(ends) != 2:
        raise ValueError(f"{tensor} has no valid data_offsets")
    kind = fields.get("dtype")
    if not isinstance(kind, str) or kind not in DTYPES:
        raise ValueError(f"{tensor} has the dtype {kind!r:.40}, which PyTorch has no type for")
    bits, dtype = DTYPES[kind]
    shape, nbytes = list(fields["shape"]), ends[1] - ends[0]
    if math.prod(shape) * bits != nbytes * 8 or math.prod(filter(None, shape)) * bits >= 2**63:
        raise ValueError(f"{tensor} is {kind} of shape {shape}, which is not its {nbytes} bytes")
    if bits == 4:
        if shape[-1] % 2:
            raise ValueError(f"{tensor} has rows of odd length, and PyTorch packs F4 in pairs")
        shape[-1] //= 2
    return Entry(name, dtype, tuple(shape), data_start + ends[0], nbytes)


def _size_of(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    return status.st_size


def _entries(path: Path) -> list[Entry]:
    size = _size_of(path)
    with open(path, "rb") as file:
        start = file.read(8)
        length = int.from_bytes(start, "little")
        if start == b"version ":
            raise ValueError("it is a Git LFS pointer; fetch the data with `git lfs pull`")
        if length > LARGEST_HEADER:
            raise ValueError(f"it is not safetensors, or its header is over {LARGEST_HEADER} bytes")
        if size < 8 + length:
            raise ValueError(f"it is cut short: its {size} bytes end within the header")
        header = _parse_object(file.read(length))
    header.pop("__metadata__", None)
    entries = [_entry(name, fields, 8 + length) for name, fields in header.items()]
    entries.sort(key=lambda each: (each.offset, each.nbytes))
    end = 8 + length
    for each in entries:
        if each.offset != end:
            how = "overlaps the one before" if each.offset < end else "follows a gap"
            raise ValueError(f"tensor {each.name!r:.100} {how}")
        end += each.nbytes
        if end > size:
            raise ValueError(f"it is cut short: its {size} bytes end in tensor {each.name!r:.100}")
    if end != size:
        raise ValueError(f"it has {size - end} bytes after its last tensor")
    return entries


def _is_file_name(name: object) -> bool:
    """Of a file within the folder, and fit to be shown in a message."""
    if not isinstance(name, str) or len(name) > 4096:
        return False
    if os.path.isabs(name) or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        return False
    parts = Path(name).parts
    return bool(parts) and ".." not in parts


def _weight_map(index: Path) -> dict[str, str]:
    if _size_of(index) > LARGEST_HEADER:
        raise ValueError(f"it is over {LARGEST_HEADER} bytes")
    shards = _parse_object(index.read_bytes()).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise ValueError("it has no weight_map")
    for each in shards.values():
        if not _is_file_name(each):
            raise ValueError(f"it names {each!r:.100}, which is no file of its folder")
    return shards


def _refusal(path: Path, why: object) -> FileError:
    return FileError(f"cannot load {path}: {why.strerror if isinstance(why, OSError) else why}")


def _choose_files(path: Path) -> tuple[list[Path], dict[str, str]]:
    if path.is_dir():
        indexes = sorted(path.glob("*.safetensors.index.json"))
        if len(indexes) > 1:
            raise ValueError(f"name one of its indexes: {', '.join(each.name for each in indexes)}")
        if not indexes:
            files = sorted(path.glob("[!.]*.safetensors"))
            _require_every_shard(files)
            return files, {}
        path = indexes[0]
    if path.suffix != ".json":
        return [path], {}
    try:
        shards = _weight_map(path)
    except (OSError, ValueError) as why:
        raise _refusal(path, why) from None
    return sorted({path.parent / each for each in shards.values()}), shards


def _require_every_shard(files: list[Path]) -> None:
    """Without an index, names such as model-00001-of-00004 are all there is to go by."""
    if not files:
        raise ValueError("it holds no .safetensors file")
    sets: dict[tuple[str, int], set[int]] = {}
    for each in files:
        if named := re.fullmatch(r"(.*?)(\d+)-of-(\d+)", each.stem):
            sets.setdefault((named[1], int(named[3])), set()).add(int(named[2]))
    for (prefix, count), found in sets.items():
        if len(found) < count:
            raise ValueError(f"it holds {len(found)} of {count} shards of {prefix}*")


def read_layout(path: Path) -> dict[Path, list[Entry]]:
    """Of a file, an index or a folder. Raises FileError unless every file is whole and sound."""
    layout: dict[Path, list[Entry]] = {}
    found_in: dict[str, Path] = {}
    current = path
    try:
        files, shards = _choose_files(path)
        for current in files:
            layout[current] = _entries(current)
            for each in layout[current]:
                if found_in.setdefault(each.name, current) != current:
                    raise ValueError(f"tensor {each.name!r:.100} is in {found_in[each.name]} too")
        folder = path if path.is_dir() else path.parent
        for name, shard in shards.items():
            current = folder / shard
            if found_in.get(name) != current:
                raise ValueError(f"it lacks tensor {name!r:.100}, which the index puts there")
    except FileError:
        raise
    except (OSError, ValueError) as why:
        raise _refusal(current, why) from None
    return layout
