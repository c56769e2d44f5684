"""Run each side of a comparison in a new process, and print the medians.

A *side* is a module-level function that returns a dict of figures, and times itself with `Clock`. It imports
dfda or its peer inside the function, because peers live in an environment of their own. A *row* is a function
under `@row("K1")` that runs sides with `measure` and prints with `report`.
"""

import importlib
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = {}
settings = {"repeats": 3, "peers": sys.executable}


def row(name, *, default=True):
    """Register a row. Those that are not `default` run only when named."""

    def register(function):
        ROWS[name] = (function, default)
        return function

    return register


class Clock:
    def __enter__(self):
        self.started = time.perf_counter()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self.started


def measure(side, *arguments, peer=False, repeats=None, **options):
    """The median of each float that `side` returns, and the last of anything else. Adds the process's `peak_gb`."""
    python = settings["peers"] if peer else sys.executable
    runs = []
    for _ in range(repeats or settings["repeats"]):
        with tempfile.TemporaryDirectory() as folder:
            exchange = Path(folder) / "exchange"
            exchange.write_bytes(pickle.dumps((side.__module__, side.__name__, arguments, options)))
            subprocess.run([python, "-m", __name__, exchange], check=True, cwd=Path(__file__).parent.parent)
            runs.append(pickle.loads(exchange.read_bytes()))
    return {
        name: statistics.median(run[name] for run in runs) if isinstance(value, float) else value
        for name, value in runs[-1].items()
    }


def report(name, text, met=None):
    """Print one result; `met` says whether it reaches the row's target."""
    print(f"{name:<12}{'' if met is None else 'ok' if met else 'MISSED':<8}{text}", flush=True)


def data_file(name):
    """A file in the folder of real data, or None if there is no such folder or file."""
    path = Path(os.environ.get("DFDA_DATA", ""), name)
    return path if os.environ.get("DFDA_DATA") and path.exists() else None


def peak_gb():
    # Linux's `ru_maxrss` starts from the parent's; the high-water mark does not.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    module, name, arguments, options = pickle.loads(exchange.read_bytes())
    figures = getattr(importlib.import_module(module), name)(*arguments, **options)
    exchange.write_bytes(pickle.dumps({"peak_gb": peak_gb(), **figures}))
