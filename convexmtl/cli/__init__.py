"""The command line. Each command is the module of its name, imported only when it runs."""

import atexit
import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from convexmtl.cli.arguments import build_parser

BAD_INPUT = 2
INTERRUPTED = 130  # 128 + SIGINT, as shells report it
BROKEN_PIPE = 141
_OPTIONAL = {
    **{name: name for name in ("matplotlib", "openpyxl", "pyarrow")},
    **dict.fromkeys(("dask", "distributed"), "'dask[dataframe,distributed]'"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = build_parser().parse_args(arguments)
    atexit.register(gc.freeze)  # or a last sweep over the libraries' objects delays the exit by 0.2 s
    try:
        from convexmtl.cli.terminal import terminal
        from convexmtl.files.atomic import together

        with terminal(), together():  # no file changes unless the whole command ends well
            return _run(args)
    except KeyboardInterrupt:
        print("convexmtl: interrupted", file=sys.stderr)
        return INTERRUPTED
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _OPTIONAL:
            raise
        return _fail(f"this needs {package}: pip install {_OPTIONAL[package]}")
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        return _fail(f"out of memory: use fewer rows, levels or features. {error}")
    except ValueError as error:
        return _fail(error)


def _run(args: Namespace) -> int:
    try:
        status: int = import_module(f"convexmtl.cli.commands.{args.command}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` has seen enough; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    return status


def _fail(message: object) -> int:
    print("convexmtl: error:", *str(message).splitlines(), file=sys.stderr)
    return BAD_INPUT
