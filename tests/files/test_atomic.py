import contextvars
import errno
import os
import stat
import subprocess
import sys

import pytest

from convexmtl.files.atomic import atomic_write, together


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_old_file_stands_until_the_block_ends(old):
    with atomic_write(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert contents(old.parent) == {"model.npz": b"new"}


def test_ctrl_c_leaves_the_old_file_and_no_draft(old):
    with pytest.raises(KeyboardInterrupt), atomic_write(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents(old.parent) == {"model.npz": b"old"}


def test_a_disk_that_fills_at_the_last_moment_is_reported_under_the_users_name(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: .*model\.npz"), atomic_write(old) as file:
        file.write(b"new")
    assert contents(old.parent) == {"model.npz": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_write_that_the_system_cuts_off_leaves_the_old_file(old):
    script = (
        "import resource, sys\n"
        "from convexmtl.files.atomic import atomic_write\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "with atomic_write(sys.argv[1]) as file: file.write(bytes(100_000))"
    )
    result = subprocess.run([sys.executable, "-c", script, old], capture_output=True, text=True)
    assert "File too large" in result.stderr
    assert contents(old.parent) == {"model.npz": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_links_and_permissions_survive(old):
    old.chmod(0o600)
    link = old.with_name("latest.npz")
    link.symlink_to(old)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o600


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("name", "message"), [("", "is a folder"), ("absent/a.npz", "folder does not exist")]
)
def test_impossible_paths(tmp_path, name, message):
    with pytest.raises(OSError, match=message), atomic_write(tmp_path / name):
        pass


def test_files_written_together_change_together(old):
    with pytest.raises(OSError, match="full"), together():
        with atomic_write(old) as file:
            file.write(b"new")
        with atomic_write(old.with_name("report.html")):
            raise OSError("full")
    assert contents(old.parent) == {"model.npz": b"old"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without a name")
def test_a_killed_save_leaves_nothing_behind(old):
    script = (
        "import os, sys\n"
        "from convexmtl.files.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file: file.write(bytes(100_000)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == -9
    assert contents(old.parent) == {"model.npz": b"old"}


def test_the_next_save_removes_dead_drafts_and_no_living_one(old, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    old.with_name(".convexmtl-0.part").write_bytes(b"half")
    with atomic_write(old) as first:
        first.write(b"first")
        contextvars.Context().run(save, old.with_name("other.npz"))
    assert contents(old.parent) == {"model.npz": b"first", "other.npz": b"other"}


def save(path):
    with atomic_write(path) as file:
        file.write(b"other")
