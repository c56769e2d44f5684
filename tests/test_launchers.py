"""The scripts in deploy/, under a real one-node SLURM and a real mpirun.

srun and mpirun listen on every interface, so these run only where loopback is the only one: see `make test-launchers`.
"""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from conftest_trials import resumed, wait_until

import dfda

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"
ONLY_LOOPBACK = [name for name, card in psutil.net_if_stats().items() if card.isup] == ["lo"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-np", "2"]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not ONLY_LOOPBACK, reason="needs a network of loopback alone")]

SLURM_CONF = """
ClusterName=trial
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""

# Records what the cluster is like. In mid-solve, "stall" hangs until the walltime, and "cancel" ends a worker's job.
FIT = f"""
import json, os, subprocess, sys, time
sys.path.append({str(ROOT / "tests")!r})
from conftest_trials import at_step, kernel_ridge, listening, wait_until, weather_pairs
from distributed import Client, Security, get_client
from dfda.engine import checkpoints

checkpoints.TIME_SHARE = float("inf")
client = get_client()
def disturb():
    if "stall" in sys.argv and "SLURM_RESTART_COUNT" not in os.environ:
        time.sleep(600)
    if "cancel" in sys.argv:
        address, job = client.run(os.getenv, "SLURM_JOB_ID").popitem()
        subprocess.run(["scancel", job], check=True)
        wait_until(lambda: len(set(client.nthreads()) - {{address}}) == 2)

with at_step(5, disturb):
    model = kernel_ridge(checkpoint="checkpoint").fit(*weather_pairs())
model.save("model")
try:
    Client(client.scheduler.address, security=Security.temporary(), timeout=1).close()
    admits_other_keys = True
except (OSError, RuntimeError):
    admits_other_keys = False
facts = dict(
    addresses=[client.scheduler.address, *client.nthreads()],
    listening=listening([client.run_on_scheduler(os.getpid), *client.run(os.getpid).values()]),
    admits_other_keys=admits_other_keys,
    restarts=int(os.environ.get("SLURM_RESTART_COUNT", 0)),
)
open("facts.json", "w").write(json.dumps(facts))
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DFDA_DEPLOY", str(DEPLOY))
    Path("fit.py").write_text(FIT)


@pytest.fixture(scope="module")
def slurm():
    if not shutil.which("slurmctld"):
        pytest.skip("needs SLURM and MUNGE")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        host = socket.gethostname().split(".")[0]
        Path(folder, "slurm.conf").write_text(SLURM_CONF.format(host=host, user=getpass.getuser(), folder=folder))
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        run("mungekey", "--create", f"--keyfile={folder}/munge.key-file")
        files = [f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
        daemons = [subprocess.Popen(["munged", "--foreground", "--force", *files])]
        try:
            wait_until(Path(folder, "munge.socket").exists)
            daemons += [subprocess.Popen(["slurmctld", "-D", "-c"]), subprocess.Popen(["slurmd", "-D"])]
            wait_until(lambda: run("sinfo", "--noheader", "--format=%t") == "idle")
            yield
            run("scancel", "--partition=all")
            wait_until(lambda: not queue())
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout.strip()


def queue():
    return run("squeue", "--noheader", "--format=%T %r")


def checked_facts():
    facts = json.loads(Path("facts.json").read_text())
    assert [address.rsplit(":", 1)[0] for address in facts["addresses"]] == ["tls://127.0.0.1"] * 3
    assert set(facts["listening"]) == {"127.0.0.1"}
    assert not facts["admits_other_keys"]
    assert dfda.load("model").report_.residual <= 1e-6
    assert not list(Path().glob(".d*")), "a key was left behind"
    return facts


def test_worker_jobs_are_replaced(slurm, tmp_path, monkeypatch):
    small = {"cores": 1, "memory": "3GB", "interface": "lo", "shared-temp-directory": str(tmp_path)}
    Path("site.json").write_text(json.dumps({"jobqueue": {"slurm": small}}))
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "site.json"))
    run("python", DEPLOY / "run.py", "--queue", "slurm", "--workers", "2", "--wait", "2m", "fit.py", "cancel")
    checked_facts()
    wait_until(lambda: not queue())


def test_one_allocation_resumes_after_its_walltime(slurm):
    small = ["--ntasks-per-node=2", "--cpus-per-task=1", "--mem=6G", "--time=2", "--signal=B:USR1@30"]
    job = run("sbatch", "--parsable", *small, DEPLOY / "slurm.sbatch", "fit.py", "stall")
    assert wait_until(lambda: (state := queue()) in ("PENDING BeginTime", "") and [state], 200) != [""]
    assert Path("checkpoint").exists()
    run("scontrol", "update", f"JobId={job}", "StartTime=now+5")  # SLURM would wait two minutes
    wait_until(lambda: not queue(), 200)
    assert "JobState=COMPLETED" in run("scontrol", "show", "job", job), Path(f"slurm-{job}.out").read_text()
    assert checked_facts()["restarts"] == 1
    assert resumed(dfda.load("model"))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
class TestMpirun:
    @pytest.fixture(autouse=True)
    def two_workers(self, monkeypatch):
        monkeypatch.setenv("DFDA_WORKERS", "2")

    def test_a_fit(self):
        run(DEPLOY / "allocation.sh", *MPIRUN, "--", "fit.py")
        checked_facts()

    def test_the_scripts_status_is_passed_on(self):
        Path("fail.py").write_text("raise SystemExit(7)")
        assert subprocess.run([DEPLOY / "allocation.sh", *MPIRUN, "--", "fail.py"], timeout=120).returncode == 7

    def test_a_failed_launcher_ends_the_run(self):
        command = [DEPLOY / "allocation.sh", *MPIRUN, "--no-such-option", "--", "fit.py"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 1
        assert "launcher ended" in result.stderr
