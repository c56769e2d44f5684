"""Fit tomorrow's temperature curve on a cluster. After a crash, the same command goes on from its checkpoint.

python examples/resumable_fit.py output/run
sbatch deploy/slurm.sbatch examples/resumable_fit.py output/run --stations 1000
"""

import argparse
from contextlib import nullcontext

from distributed import get_client

import dfda
from dfda.kernels import Gaussian


def cluster():
    """The cluster that a launcher in deploy/ has made, or else a new one on this machine."""
    try:
        return nullcontext(get_client())
    except ValueError:
        return dfda.local_cluster()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a path or URL for the checkpoint and the model")
    parser.add_argument("--stations", type=int, default=60, help="of generated weather, for training")
    parser.add_argument("--days", type=int, default=365)
    options = parser.parse_args()

    days = dfda.cut(dfda.datasets.make_weather(options.stations + 5, options.days), "time", into="day")
    X, y = dfda.lag(days, days.temperature, "day")
    train, test = {"station": slice(options.stations)}, {"station": slice(options.stations, None)}
    model = dfda.FunctionalKernelRidge(
        kernel=Gaussian(3.0), alpha=0.1, domain="hour", checkpoint=f"{options.folder}/checkpoint.zarr"
    )
    with cluster() as client:
        print("Watch it at", dfda.dashboard.link(client))
        print(model.plan(X.isel(train), y.isel(train)), flush=True)
        model.fit(X.isel(train), y.isel(train))
        model.save(f"{options.folder}/model.zarr", overwrite=True)  # now: its blocks live on the workers
        print(model.report_)
        print(f"R² at other stations: {model.score(X.isel(test), y.isel(test)):.3f}")


if __name__ == "__main__":
    main()
