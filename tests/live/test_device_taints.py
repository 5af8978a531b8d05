"""The real scheduler hands out a node's good GPU while the bad one is tainted, and both after repair."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.live.k8s_lab import PODS, TOOLS, kubernetes_lab
from tests.support.troubles import ago
from tests.support.waiting import wait_for

pytestmark = pytest.mark.live
DRA = "/apis/resource.k8s.io/v1"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"


def add_node(lab, name):
    lab.add_nodes(name)
    room = {"nvidia.com/gpu": None}
    lab.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"capacity": room, "allocatable": room}})
    devices = [{"name": f"gpu-{n}", "attributes": {"uuid": {"string": f"GPU-{name}-{n}"}}} for n in range(2)]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": name, "pool": pool, "devices": devices}
    lab.call("POST", f"{DRA}/resourceslices", {"metadata": {"name": name}, "spec": spec})


def ask_for_a_gpu(lab, name):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]
    lab.call("POST", CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}})
    spec = {
        "containers": [{"name": "train", "image": "trainer:1"}],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
    }
    lab.call("POST", PODS, {"metadata": {"name": name}, "spec": spec})


def given_to(lab, name):
    allocation = lab.call("GET", f"{CLAIMS}/{name}").get("status", {}).get("allocation")
    return allocation and [(each["pool"], each["device"]) for each in allocation["devices"]["results"]]


@pytest.mark.parametrize("has_device_taints", [True, False])
def test_one_bad_gpu_is_tainted_alone_where_the_cluster_can(site, has_device_taints):
    def check_and_run_script(result, minutes):
        rows = [f"{ago(minutes=minutes)},{host},gemm,{result},{gpu}\n" for host, gpu in checked.items()]
        site.write(f"checks/{result}.csv", "".join(["time,host,check,result,gpu\n", *rows]))
        assert (synced := site.run("sync")).returncode == 0, synced.stderr
        script = site.run("exclude", "--format", "k8s-device-taints")
        assert script.returncode == 0, script.stderr
        path = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"
        environment = {"PATH": path, "KUBECONFIG": str(lab.kubeconfig), "HOME": str(site.root)}
        subprocess.run(["sh", "-c", script.stdout], env=environment, check=True, timeout=120)
        return [host for host in checked if lab.node(host)["spec"].get("taints")]

    checked = {"gpu01": "GPU-gpu01-0", "gpu02": ""}
    with kubernetes_lab(site.root / "k8s", has_device_taints=has_device_taints) as lab:
        lab.apply(Path(__file__).parents[2] / "deploy" / "kubernetes.yaml")
        lab.call("POST", f"{DRA}/deviceclasses", {"metadata": {"name": "gpu"}, "spec": {}})
        for host in checked:
            add_node(lab, host)
        kubeconfig = lab.account_kubeconfig("gpuledger", "gpuledger")
        settings = f'[[kubernetes]]\nkubeconfig = "{kubeconfig}"\n[[files]]\npaths = "checks"\n'
        site.write("gpuledger.toml", settings)
        tainted = check_and_run_script("fail", 2)
        assert tainted == (["gpu02"] if has_device_taints else ["gpu01", "gpu02"])
        if not has_device_taints:
            return
        ask_for_a_gpu(lab, "first")
        assert wait_for(lambda: given_to(lab, "first"), "the healthy GPU") == [("gpu01", "gpu-1")]
        ask_for_a_gpu(lab, "second")
        (verdict,) = wait_for(
            lambda: lab.pod("second")["status"].get("conditions"), "the scheduler's verdict"
        )
        assert verdict["reason"] == "Unschedulable"
        del checked["gpu02"]
        assert check_and_run_script("pass", 1) == []
        ask_for_a_gpu(lab, "third")
        given = wait_for(lambda: given_to(lab, "second") or given_to(lab, "third"), "the repaired GPU")
        assert given == [("gpu01", "gpu-0")]
