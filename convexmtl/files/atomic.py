"""Writing files and folders so that they are whole or untouched: a draft beside each, and then a rename."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]

_DRAFT = ".convexmtl-{}.part"


class _Drafts(ExitStack):
    """Removes the drafts when it closes. `renames` put them in place before that."""

    def __init__(self) -> None:
        super().__init__()
        self.renames: list[Callable[[], object]] = []


_drafts: ContextVar[_Drafts | None] = ContextVar("drafts", default=None)


def check_writable(path: FilePath) -> None:
    """Raise the OSError that writing to `path` would, so that long work does not start in vain."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "is a folder; give a file name", str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


@contextmanager
def together() -> Iterator[_Drafts]:
    """All that is written atomically inside the block takes its place once the whole block has ended well."""
    if (outer := _drafts.get()) is not None:
        yield outer
        return
    with _Drafts() as drafts:
        drafts.callback(_drafts.reset, _drafts.set(drafts))
        yield drafts
        for rename in drafts.renames:
            rename()


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block has ended well and the bytes are on the disk.

    After any error or interrupt, `path` is as it was. A link is followed, and permissions are kept.
    """
    if Path(path).is_char_device() or Path(path).is_fifo():
        with Path(path).open("wb") as stream:  # renaming over /dev/null or a pipe would destroy it
            yield stream
        return
    target, draft = _plan(path)
    try:
        with together() as drafts:
            drafts.callback(draft.unlink, missing_ok=True)
            descriptor = _create(draft)
            opened = drafts.enter_context(ExitStack())
            opened.callback(os.close, descriptor)
            if target.exists() and sys.platform != "win32":
                os.fchmod(descriptor, target.stat().st_mode & 0o777)
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                yield file
            os.fsync(descriptor)

            def rename() -> None:
                if not draft.exists():
                    os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)  # makes it linkat
                if sys.platform == "win32":
                    opened.close()  # Windows renames no open file
                draft.replace(target)

            drafts.renames.append(rename)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)  # the user has never heard of the draft
        raise


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """An empty folder that becomes the new folder `path` once the block has ended well."""
    target, draft = _plan(path)
    with together() as drafts:
        drafts.callback(shutil.rmtree, draft, ignore_errors=True)
        (draft / "new").mkdir(parents=True)
        lock = drafts.enter_context((draft / "lock").open("wb"))
        _lock(lock.fileno())
        yield draft / "new"
        drafts.renames.append(lambda: (draft / "new").rename(target))


def _plan(path: FilePath) -> tuple[Path, Path]:
    """The real destination, and a name for its draft. Drafts that killed processes left there are removed."""
    check_writable(path)
    target = Path(path).resolve()
    for old in target.parent.glob(_DRAFT.format("*")):
        lock = old / "lock" if old.is_dir() else old
        with suppress(OSError):  # its writer is alive: it holds the lock, or on Windows the open file
            with lock.open("r+b") as file:
                if not _lock(file.fileno()):
                    continue
            lock.unlink()
            shutil.rmtree(old, ignore_errors=True)
    return target, target.with_name(_DRAFT.format(secrets.token_hex(8)))


def _create(draft: Path) -> int:
    """A locked file. On Linux it has no name until it is whole, so that a kill leaves nothing behind."""
    try:
        Path("/proc/self/fd").stat()
        descriptor = os.open(draft.parent, getattr(os, "O_TMPFILE", 0) | os.O_WRONLY, 0o666)
    except OSError:  # another system, or a file system such as NFS
        descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0), 0o666)
    _lock(descriptor)
    return descriptor


def _lock(descriptor: int) -> bool:
    """Whether no living process held the file. The system drops a lock when its holder dies."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
