import errno
import gc
import io
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tqdm

import convexmtl
from convexmtl import progress
from convexmtl.cli.terminal import terminal

FIT = "fit sales.csv --target sold --tasks shop season --norm latent --alpha 0.01 --out model.npz"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
posix = pytest.mark.skipif(os.name != "posix", reason="needs terminals, pipes and signals")


def start(line, **streams):
    return subprocess.Popen([sys.executable, "-m", "convexmtl", *line.split()], env=ENVIRONMENT, **streams)


def test_version(run):
    assert run("--version").out == f"convexmtl {convexmtl.__version__}\n"


@pytest.mark.parametrize("command", ["", "demo", "fit", "predict", "show", "complete", "check"])
def test_each_help_shows_examples_that_parse(run, command):
    examples = run(f"{command} --help").out.partition("examples:\n")[2].splitlines()
    parsed = [convexmtl.cli.build_parser().parse_args(line.split()[1:]).command for line in examples]
    assert parsed
    assert not command or set(parsed) == {command}


def test_help_loads_nothing_heavy():
    script = "import sys, convexmtl.cli as c; c.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT, text=True).split()
    assert "convexmtl.cli.arguments" in loaded
    assert not {"numpy", "pandas", "tqdm"} & set(loaded)


def test_predict_loads_no_solver(run, sales):
    run(FIT)
    script = "import sys, convexmtl.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    command = "predict model.npz sales.csv --out p.csv"
    line = [sys.executable, "-c", script, *command.split()]
    loaded = subprocess.check_output(line, env=ENVIRONMENT, text=True).split()
    assert Path("p.csv").exists()
    assert not {"sklearn", "numba", "scipy", "cvxpy"} & set(loaded)


def test_a_report_that_fails_leaves_the_old_model(run, sales, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left")

    Path("model.npz").write_bytes(b"old")
    monkeypatch.setattr("convexmtl.cli.commands.fit.render_report", fail)
    assert "page.html: No space left" in run(f"{FIT} --report page.html").refusal()
    assert Path("model.npz").read_bytes() == b"old"


def test_a_missing_extra_is_named_before_the_work(run, sales, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in run(f"{FIT} --report page.html").refusal()
    assert not Path("model.npz").exists()


@pytest.mark.parametrize(
    ("mishap", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "convexmtl: interrupted\n"),
        (OSError(errno.ENOSPC, "No space left"), 2, "convexmtl: error: model.npz: No space left\n"),
    ],
)
def test_a_save_that_fails_halfway_leaves_the_old_model(run, sales, monkeypatch, mishap, status, message):
    def fail(file, *arrays, **named):
        file.write(b"PK half a model")
        raise mishap

    Path("model.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fail)
    result = run(FIT)
    assert (result.status, result.err) == (status, message)
    assert sorted(os.listdir()) == ["model.npz", "sales.csv"]  # noqa: PTH208
    assert Path("model.npz").read_bytes() == b"old"


def test_ctrl_c_while_a_progress_bar_is_first_drawn_leaves_no_traceback(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            raise KeyboardInterrupt

    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(KeyboardInterrupt), terminal():
        progress.report("reading")
    gc.collect()
    assert complaints == []
    assert not any(isinstance(thread, tqdm.TMonitor) for thread in threading.enumerate())


@posix
def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_traceback(run, sales):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with start(
        "fit sales.csv --target sold --tasks shop season --cv 100 --out m.npz", stderr=theirs
    ) as process:
        shown = b""
        while b"cross-validating" not in shown:
            assert select.select([ours], [], [], 120)[0], shown
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
    shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 130
    assert shown.rstrip().endswith(b"convexmtl: interrupted")
    assert b"Traceback" not in shown
    assert not Path("m.npz").exists()


@posix
def test_a_workbook_that_the_system_cuts_off_gets_one_line(run, sales):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    run(FIT)
    Path("out.xlsx").write_bytes(b"old")
    with start(
        "predict model.npz sales.csv --out out.xlsx", stderr=subprocess.PIPE, preexec_fn=limit
    ) as process:
        assert process.stderr.read() == b"convexmtl: error: out.xlsx: File too large\n"
    assert Path("out.xlsx").read_bytes() == b"old"


@posix
def test_a_reader_that_leaves_early_causes_no_complaint(run, sales):
    assert run(FIT).err == ""
    with start("predict model.npz sales.csv", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
