"""Is a folder of results still what was written?"""

import json
import time
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from cervai.files import flush_to_disk, write_json

CHECKPOINTS = "*.ckpt"
# These go, or grow, after a result is finished.
_PASSING = (CHECKPOINTS, "*.log", "*.lock")
# File times can be this coarse, so a younger file could change again and keep its times.
_SETTLED_SECONDS = 2
# No trained weight is this large, and a fifth of all random bit patterns are.
_ABSURD = 1e20
_checksums: dict[tuple[int, ...], int] = {}


def _checksum(path: Path) -> int:
    """CRC-32, which is as fast as a disk. A process reads an unchanged file only once."""
    stat = path.stat()
    version = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if version in _checksums:
        return _checksums[version]
    settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    if settled:
        _checksums[version] = checksum
    return checksum


def _lasting_files(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sorted(path for path in files if not any(map(path.match, _PASSING)))


def record_contents(folder: Path, record: Path) -> None:
    contents = {}
    for path in _lasting_files(folder):
        flush_to_disk(path)
        contents[path.relative_to(folder).as_posix()] = [path.stat().st_size, _checksum(path)]
    write_json(record, contents)


def find_damage(folder: Path, record: Path, expected: Sequence[str] | None) -> str | None:
    """What is wrong with the folder, if anything. Files that were added later do no harm.

    Without a record it must hold the `expected` files, readable. Then it is given one.
    """
    if record.exists():
        return _change_since(record, folder)
    if expected is None:
        return "its checksums are missing"
    for name in expected:
        if not (folder / name).is_file():
            return f"{name} is missing"
    for path in _lasting_files(folder):
        if not is_readable(path):
            return f"{path.name} cannot be read"
    record_contents(folder, record)
    return None


def _change_since(record: Path, folder: Path) -> str | None:
    try:
        contents = json.loads(record.read_bytes())
        files = [(name, size, checksum) for name, (size, checksum) in contents.items()]
    except (ValueError, TypeError, AttributeError):
        return "its checksums cannot be read"
    for name, size, checksum in files:
        path = folder / name
        if not path.is_file():
            return f"{name} is missing"
        if path.stat().st_size != size or _checksum(path) != checksum:
            return f"{name} has changed"
    return None


def is_readable(path: Path) -> bool:
    """Whether a file is whole, as far as its format can show."""
    try:
        match path.suffix:
            case ".npy":
                np.load(path, mmap_mode="r")
            case ".json":
                json.loads(path.read_bytes())
            case ".png":
                with Image.open(path) as image:
                    image.verify()
            case ".safetensors":
                tensors = safetensors.numpy.load_file(path).values()
                return all((np.abs(tensor) < _ABSURD).all() for tensor in tensors)
            case ".ckpt":
                with zipfile.ZipFile(path) as archive:
                    return archive.testzip() is None
    except (PermissionError, MemoryError):  # These say nothing about the file.
        raise
    except Exception:  # Each format's library has its own errors.
        return False
    return True
