"""Run a Python script on a Dask cluster. The script needs no cluster code of its own.

python deploy/run.py --queue slurm --workers 8 fit.py    submits worker jobs, as jobqueue.yaml describes them
python deploy/run.py --workers 8 fit.py                  joins the cluster that Dask's configuration names
"""

import argparse
import runpy
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import dask
from distributed import Client


def queue_cluster(queue: str):
    """Workers as batch jobs, under TLS. Your own Dask configuration overrides jobqueue.yaml."""
    from dask_jobqueue import PBSCluster, SLURMCluster

    signal.signal(signal.SIGINT, signal.default_int_handler)  # that import turns Ctrl-C into a silent, successful exit
    dask.config.update_defaults(dask.config.collect([Path(__file__).with_name("jobqueue.yaml")], env={}))
    return {"slurm": SLURMCluster, "pbs": PBSCluster}[queue](security=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--queue", choices=["slurm", "pbs"], help="submit workers to this batch system")
    parser.add_argument("--workers", type=int, default=1, help="wait for this many: a fit plans for those it finds")
    parser.add_argument("--wait", help='how long to wait for them, such as "10m"; by default there is no limit')
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.script.is_file():
        parser.error(f"there is no file {options.script}")
    address = dask.config.get("scheduler-address", None)
    if not (options.queue or address):
        parser.error("give --queue, or set DASK_SCHEDULER_ADDRESS")

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that worker jobs are cancelled
    with ExitStack() as stack:
        if options.queue:
            address = stack.enter_context(queue_cluster(options.queue))
            # Equal bounds replace jobs that end, and never take the pause between two steps for idleness.
            address.adapt(minimum=options.workers, maximum=options.workers)
        client = stack.enter_context(Client(address))
        print(f"Waiting for {options.workers} worker(s) at {client.scheduler.address}", flush=True)
        client.wait_for_workers(options.workers, options.wait)
        sys.argv, sys.path[0] = [str(options.script), *options.arguments], str(options.script.resolve().parent)
        runpy.run_path(str(options.script), run_name="__main__")


if __name__ == "__main__":
    main()
