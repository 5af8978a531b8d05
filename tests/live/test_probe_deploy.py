"""The epilog under a real Slurm, and the DaemonSet on a real API server. The driver is a stand-in."""

import os
import shutil
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from gpuledger.app.node.package import write_node_package
from tests.live.k8s_lab import kubernetes_lab
from tests.live.slurm_lab import slurm_lab
from tests.support import FIXTURES
from tests.support.node import UUID_0, UUID_1, not_passed, rows_of
from tests.support.status_file import DEPLOY
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.live


def test_the_epilog_probes_a_jobs_own_gpu_once_in_a_while_and_drains_nothing(switches, nvml_library):
    with slurm_lab(hosts=1, more="Epilog={root}/hook.sh") as lab:
        write_node_package(lab.work / "gpuledger-node")
        epilog = shutil.copy(DEPLOY / "bin" / "gpuledger-epilog", lab.work)
        (lab.work / "hook.sh").write_text(
            f"export GPULEDGER_PYTHON={sys.executable} GPULEDGER_PROBE_DIR={switches} TEST_NVML={switches} "
            f"LD_LIBRARY_PATH={nvml_library} PYTHONPATH={FIXTURES}/agent/faults\nexec {epilog}\n"
        )
        (switches / "ecc").touch()
        for options in ([], ["--gpus=1"], ["--gpus=1"]):
            lab.run("srun", *options, "true", user="alice")
            wait_for(lambda: lab.run("sinfo", "-h", "-o", "%T").stdout == "idle\n", "the epilog to end", 180)
        rows = rows_of((switches / "probe.jsonl").read_text())
    assert [(row["host"], row["gpu"]) for row in rows if row["check"] == "probe.compute"] == [
        ("gpu01", UUID_0)
    ]
    assert not_passed(rows) == {("probe.passive", UUID_1): "fail"}


def test_the_daemonset_is_accepted_and_its_agent_serves_what_its_probe_finds(switches):
    with kubernetes_lab(switches) as lab:
        lab.apply(DEPLOY / "kubernetes-node.yaml")
        held = lab.call("GET", "/apis/apps/v1/namespaces/gpuledger-node/daemonsets/gpuledger-agent")
    write_node_package(switches / "gpuledger-node")
    (switches / "ecc").touch()
    port, processes = free_port(), []
    local = {"python3": sys.executable, "0.0.0.0": "127.0.0.1"}
    more = {"probe": ["--level", "passive"], "agent": ["--port", str(port), "--every", "0.2s"]}
    try:
        for container in held["spec"]["template"]["spec"]["containers"]:
            words = [local.get(word, word) for word in container["command"] + container.get("args", [])]
            for mount in container["volumeMounts"]:
                words = [word.replace(f"{mount['mountPath']}/", f"{switches}/", 1) for word in words]
            environment = os.environ | {"NODE_NAME": "gpu01"}
            processes.append(subprocess.Popen(words + more[container["name"]], env=environment))

        def failures():
            page = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read().decode()
            return [line for line in page.splitlines() if 'result="fail"' in line]

        [line] = wait_for(failures, "the failed probe", 120)
        assert f'Hostname="gpu01",UUID="{UUID_1}"' in line
    finally:
        for process in processes:
            process.terminate()
    assert [process.wait() for process in processes] == [0, 0]
