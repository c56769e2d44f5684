"""What can be checked of deploy/ without a batch system or Kubernetes. test_launchers.py runs the scripts."""

import json
import os
import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import dask
import jsonschema
import kubernetes_validate
import psutil
import pytest
import yaml
from conftest_trials import listening, wait_until

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"
MANIFESTS = [item for path in sorted(DEPLOY.glob("kubernetes/*.yaml")) for item in yaml.safe_load_all(path.read_text())]
BY_KIND = {item["kind"]: item for item in MANIFESTS}
PODS = {
    "scheduler": BY_KIND["DaskCluster"]["spec"]["scheduler"]["spec"],
    "worker": BY_KIND["DaskCluster"]["spec"]["worker"]["spec"],
    "gpu": BY_KIND["DaskWorkerGroup"]["spec"]["worker"]["spec"],
    "fit": BY_KIND["Job"]["spec"]["template"]["spec"],
}


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [client.run_on_scheduler(os.getpid), *client.run(os.getpid).values()]
    assert len(listening(processes)) >= 2 * len(processes)  # each has its own port and a dashboard
    assert set(listening(processes)) == {"127.0.0.1"}


def test_manifests_fit_the_kubernetes_schemas():
    def wrapped(kind, spec):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "part"}, "spec": spec}

    service = wrapped("Service", BY_KIND["DaskCluster"]["spec"]["scheduler"]["service"])
    plain = [item for item in MANIFESTS if "dask.org" not in item["apiVersion"]]
    for item in [*plain, service, *(wrapped("Pod", pod) for pod in PODS.values())]:
        assert kubernetes_validate.validate(item, kubernetes_validate.latest_version(), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["DaskCluster", "DaskWorkerGroup"])
def test_manifests_fit_the_operators_schemas(kind):
    if not (folder := os.environ.get("DFDA_OPERATOR")):
        pytest.skip("set DFDA_OPERATOR to a folder where the dask-kubernetes package is unpacked")
    (definition,) = Path(folder).rglob(f"crds/{kind.lower()}.yaml")
    (version,) = yaml.safe_load(definition.read_text())["spec"]["versions"]
    assert BY_KIND[kind]["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"]).validate(BY_KIND[kind])


@pytest.mark.parametrize("name", PODS)
def test_pods_are_closed_to_the_network(name):
    (container,) = PODS[name]["containers"]
    assert container["envFrom"] == [{"configMapRef": {"name": BY_KIND["ConfigMap"]["metadata"]["name"]}}]
    assert BY_KIND["ConfigMap"]["data"]["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"
    assert BY_KIND["DaskCluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    assert PODS[name]["securityContext"]["runAsNonRoot"]
    assert name == "fit" or "--dashboard-address 127.0.0.1:" in " ".join(container["args"])


@pytest.mark.slow
def test_the_pods_commands_make_a_cluster_that_fits(tmp_path):
    subprocess.run([DEPLOY / "make-key.sh", tmp_path / "cluster.pem"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = {"8786": one.getsockname()[1], "8787": other.getsockname()[1]}
    here = {"/etc/dfda": tmp_path, "s3://YOUR_BUCKET": tmp_path, "/opt/dfda": ROOT, "dfda-scheduler": "127.0.0.1"}
    here |= ports | {'--workers", "4': '--workers", "2'}

    def start(name, *extra, probe=False):
        text = json.dumps([PODS[name]["containers"][0], BY_KIND["ConfigMap"]["data"]])
        text = re.sub("|".join(here), lambda found: str(here[found[0]]), text).replace("$(DASK_WORKER_NAME)", name)
        container, shared = json.loads(text)
        env = os.environ | shared | {item["name"]: item["value"] for item in container.get("env", [])}
        program, *arguments = container["readinessProbe"]["exec"]["command"] if probe else container["args"]
        return psutil.Popen([Path(sys.executable).with_name(program), *arguments, *extra], env=env, cwd=tmp_path)

    pods = [start(name, "--host", "127.0.0.1") for name in ("scheduler", "worker", "gpu")]
    try:
        wait_until(lambda: start("scheduler", probe=True).wait() == 0)
        assert start("fit", "--stations", "4", "--days", "60").wait(120) == 0
        assert (tmp_path / "run" / "model.zarr").exists()
    finally:
        for pod in reversed(pods):
            pod.terminate()
            pod.wait()


def test_pbs_jobs_use_tls_and_leave_before_their_walltime(tmp_path):
    program = (
        "import run\nwith run.queue_cluster('pbs') as cluster:\n"
        "    print(cluster.job_script(), cluster.scheduler.http_server.address)"
    )
    site = {"DASK_JOBQUEUE__PBS__INTERFACE": "lo", "HOME": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    script = subprocess.check_output([sys.executable, "-c", program], cwd=DEPLOY, env=os.environ | site, text=True)
    for text in ("#PBS -l select=1:ncpus=16", " tls://127.0.0.1:", "--tls-key", "--dashboard-address 127.0.0.1:0"):
        assert text in script
    assert script.split()[-1] == "127.0.0.1"
    leaves = sum(map(dask.utils.parse_timedelta, re.findall(r"--lifetime\S* (\w+)", script)))
    assert 0 < leaves < 3600 * int(re.search(r"walltime=(\d+):00:00", script)[1])


def test_several_nodes_need_a_named_network():
    env = os.environ | {"DFDA_WORKERS": "2", "SLURM_JOB_NUM_NODES": "2"}
    result = subprocess.run([DEPLOY / "allocation.sh", "srun", "--", "fit.py"], env=env, capture_output=True, text=True)
    assert result.returncode == 2
    assert "set DFDA_INTERFACE" in result.stderr


def test_a_key_is_private_and_never_replaced(tmp_path):
    command = [DEPLOY / "make-key.sh", key := tmp_path / "key.pem"]
    subprocess.run(command, check=True)
    first = key.read_text()
    assert key.stat().st_mode & 0o777 == 0o600
    assert subprocess.run(command).returncode != 0
    assert key.read_text() == first


def test_the_environment_and_the_image_follow_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = {re.sub(r"\[.*]", "", item) for item in project["dependencies"] + extras["hpc"] + extras["s3"]}
    listed = yaml.safe_load((DEPLOY / "environment.yml").read_text())["dependencies"]
    assert needed <= {item.replace("-base", "") for item in listed}
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert set(re.search(r"ARG EXTRAS=(.*)", dockerfile)[1].split(",")) <= set(extras)
    copied = [name for line in re.findall(r"^COPY (.*)", dockerfile, re.M) for name in line.split()[:-1]]
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert all((ROOT / name).exists() and f"!{name}" in allowed for name in copied)
