"""A run's private folder. Its contents are hostile: any depth, any permissions."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from baton.core import limits


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder, removed afterwards."""
    root = Path(tempfile.mkdtemp(prefix="baton-sandbox-")).resolve()
    try:
        yield root
    finally:
        _remove(root)


def _remove(root: Path) -> None:
    # Hoisting each folder to the top keeps paths short, where rmtree would overflow the stack.
    folders = [root]
    while folders:
        folder = folders.pop()
        for entry in list(folder.iterdir()):
            if entry.is_dir() and not entry.is_symlink():
                entry.chmod(0o700)
                folders.append(entry.rename(root / uuid.uuid4().hex))
            else:
                entry.unlink()
        if folder != root:
            folder.rmdir()
    root.rmdir()


def is_overfull(root: Path, pid: int) -> bool:
    """Whether the folder, with files that `pid` deleted but holds open, is past its limits."""
    size_bytes, files = _deleted_bytes(root, pid), 0
    folders = [str(root)]
    while folders and files <= limits.SANDBOX_SCRATCH_FILES:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    files += 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    with suppress(FileNotFoundError):
                        size_bytes += entry.stat(follow_symlinks=False).st_size
        except (FileNotFoundError, NotADirectoryError):
            continue  # The code is still running, and has just removed it.
        except OSError:
            return True  # What cannot be measured could hold anything.
    return size_bytes > limits.SANDBOX_SCRATCH_BYTES or files > limits.SANDBOX_SCRATCH_FILES


def _deleted_bytes(root: Path, pid: int) -> int:
    sizes = {}
    with suppress(OSError):  # The process may have ended.
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                status = descriptor.stat()
                if status.st_nlink == 0 and descriptor.readlink().is_relative_to(root):
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
