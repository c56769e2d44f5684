"""Run benchmark rows, each beside its peer."""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path

import benchmarks
from benchmarks import harness

for module in pkgutil.iter_modules(benchmarks.__path__):
    if module.name != "__main__":
        importlib.import_module(f"benchmarks.{module.name}")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("rows", nargs="*", help=f"any of {', '.join(harness.ROWS)}")
parser.add_argument("--data", type=Path, help="folder of real data; without it, data is generated")
parser.add_argument("--peers", default=harness.settings["peers"], help="a Python with PyTorch, scikit-fda and xeofs")
parser.add_argument("--repeats", type=int, default=harness.settings["repeats"], help="new processes for each side")
options = parser.parse_args()
if unknown := set(options.rows) - set(harness.ROWS):
    parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
if options.data:
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    os.environ["DFDA_DATA"] = str(options.data.resolve())
harness.settings.update(peers=os.path.abspath(options.peers), repeats=options.repeats)

if not harness.data_file("hourly_stations.nc"):
    print("The stations are generated, so targets for accuracy do not apply.")
for name in options.rows or [name for name, (_, default) in harness.ROWS.items() if default]:
    harness.ROWS[name][0]()
