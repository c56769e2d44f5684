#!/usr/bin/env bash
# Run a Python script on a cluster that lives as long as it does. The scheduler and the script run here, and a
# launcher such as mpirun or srun starts the workers. All nodes must share the current folder and this Python.
#
#   deploy/allocation.sh mpirun -np 4 --map-by node --bind-to none -- fit.py [ARGUMENTS]
#
# DFDA_WORKERS    how many the launcher starts; the script waits for them all
# DFDA_THREADS    for each worker (1)
# DFDA_MEMORY     for each worker, such as 64GB (its threads' share of the node's)
# DFDA_INTERFACE  the network between the nodes, such as ib0 (lo, which serves one node only)
# DFDA_DASHBOARD  the dashboard's port, on loopback (8787)
set -euo pipefail

deploy=$(dirname "$(realpath "$0")")
python=$(command -v python)
interface=${DFDA_INTERFACE:-lo}
workers=${DFDA_WORKERS:?set it to the number of workers that the launcher starts}

launcher=()
while (($#)) && [[ $1 != -- ]]; do
  launcher+=("$1")
  shift
done
if ((${#launcher[@]} == 0 || $# < 2)); then
  echo "usage: allocation.sh LAUNCHER... -- SCRIPT [ARGUMENTS]" >&2
  exit 2
fi
shift
if [[ $interface == lo ]] && ((${SLURM_JOB_NUM_NODES:-1} > 1 || $(sort -u "${PBS_NODEFILE:-/dev/null}" | wc -l) > 1)); then
  echo "On several nodes, set DFDA_INTERFACE to the network between them, such as ib0." >&2
  exit 2
fi

private=$(mktemp -d "$PWD/.dfda-cluster.XXXXXX")
stop() {
  rm -rf "$private"
  for child in $(jobs -p | tac); do # the script, then the workers, then the scheduler
    kill "$child" 2>/dev/null || continue
    wait "$child" || true
  done
}
trap stop EXIT

# A file, because launchers do not all pass the environment on.
key=$private/cluster.pem
"$deploy/make-key.sh" "$key"
export DASK_CONFIG=$private/dask.yaml
cat >"$DASK_CONFIG" <<YAML
distributed:
  comm:
    require-encryption: true
    tls: {ca-file: "$key", scheduler: {cert: "$key"}, worker: {cert: "$key"}, client: {cert: "$key"}}
YAML

network=(--protocol tls --interface "$interface")
"$python" -m dask scheduler "${network[@]}" --port 0 --scheduler-file "$private/scheduler.json" \
  --dashboard-address "127.0.0.1:${DFDA_DASHBOARD:-8787}" &
until address=$(grep -so 'tls://[^"]*' "$private/scheduler.json"); do
  kill -0 $! # ends this script if the scheduler failed
  sleep 0.2
done

"${launcher[@]}" env DASK_CONFIG="$DASK_CONFIG" "$python" -m dask worker "$address" "${network[@]}" \
  --nthreads "${DFDA_THREADS:-1}" --memory-limit "${DFDA_MEMORY:-auto}" --death-timeout 120 \
  --dashboard-address 127.0.0.1:0 &
launched=$!

DASK_SCHEDULER_ADDRESS=$address "$python" "$deploy/run.py" --workers "$workers" --wait 10m "$@" &
script=$!
while kill -0 "$script" 2>/dev/null; do
  if ! kill -0 "$launched" 2>/dev/null; then # a fit would wait for new workers, and none can come
    echo "The workers' launcher ended before the script did." >&2
    exit 1
  fi
  sleep 0.5
done
wait "$script"
