# Worker jobs for `run.py --queue`. Edit this file, or override its entries in ~/.config/dask/.
jobqueue:
  slurm: &job
    name: dfda-worker
    cores: 16
    memory: 64GB
    processes: 1 # one worker a job: its threads share what it holds
    walltime: "04:00:00"
    queue: null
    account: null
    interface: ib0 # the cluster's internal network, on the login node too; `ip -brief address` lists them
    death-timeout: 120
    shared-temp-directory: "~" # holds the TLS key, for you alone, until the script ends
    scheduler-options:
      dashboard_address: "127.0.0.1:8787"
    worker-extra-args:
      # A worker hands its blocks over, and leaves, before its walltime.
      ["--lifetime", "230m", "--lifetime-stagger", "4m", "--dashboard-address", "127.0.0.1:0"]
  pbs:
    <<: *job
    resource-spec: "select=1:ncpus=16:mem=64GB"
