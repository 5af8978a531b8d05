"""The real scheduler keeps a pod off an excluded node, and places it there after the expiry."""

import os
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from tests.live.k8s_lab import PODS, TOOLS, kubernetes_lab
from tests.support import Site
from tests.support.troubles import ago, log_of_lost_gpus
from tests.support.waiting import wait_for

pytestmark = pytest.mark.live
DEPLOY = Path(__file__).parents[2] / "deploy"
KEY = "gpuledger.io/excluded"
ADMINS_TAINT = {"key": "example.com/spot", "value": "yes", "effect": "PreferNoSchedule"}
# The failures were 3, 2 and 1 days ago, so under this policy the entry expired 23 hours ago.
EXPIRED = '[exclusion]\nrepeat_window = "49h"\nhold = "1h"\n'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with kubernetes_lab(tmp_path_factory.mktemp("k8s")) as lab:
        lab.apply(DEPLOY / "kubernetes.yaml")
        lab.apply(DEPLOY / "kubernetes-apply.yaml")
        lab.add_nodes("gpu01", "gpu02", "gpu03")
        lab.set_taints("gpu01", ADMINS_TAINT)
        lab.cordon("gpu03")
        yield lab
        assert lab.node("gpu03")["spec"]["unschedulable"]
        assert marks(lab) == (None, [ADMINS_TAINT])


@pytest.fixture(scope="module")
def site(lab, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    source = 'timezone = "UTC"\n[[kubernetes]]\nkubeconfig = "{}"\n'
    settings = source.format(lab.account_kubeconfig("gpuledger", "gpuledger"))
    site.write("kern.log", log_of_lost_gpus("gpu01", ago(days=3), ago(days=2), ago(days=1)))
    site.write("gpuledger.toml", f'{settings}[[files]]\npaths = "kern.log"\n')
    site.write("expired.toml", settings + EXPIRED)
    result = site.run("sync")
    assert result.returncode == 0, result.stderr
    return site


def apply(site, settings, *arguments):
    report = site.json("--config", f"{settings}.toml", "apply", *arguments)
    return {step["host"]: step["outcome"] for step in report["hosts"]}


def exported(site, settings, name):
    result = site.run("--config", f"{settings}.toml", "exclude", "--format", name)
    assert result.returncode == 0, result.stderr
    return result.stdout


def marks(lab):
    node = lab.node("gpu01")
    return node["metadata"]["labels"].get(KEY), node["spec"].get("taints")


def create_pod(lab, name, **more):
    """It asks for gpu01."""
    lab.call("POST", PODS, {"metadata": {"name": name}, "spec": lab.pod_spec("gpu01", gpus=1, **more)})


def is_placed(lab, name):
    def verdict():
        conditions = lab.pod(name)["status"].get("conditions", [])
        return next((each["status"] for each in conditions if each["type"] == "PodScheduled"), None)

    return wait_for(verdict, f"the scheduler to judge {name}") == "True"


def test_apply_taints_once_spares_other_taints_and_releases_after_expiry(lab, site):
    assert (apply(site, "gpuledger"), marks(lab)) == ({"gpu01": "planned"}, (None, [ADMINS_TAINT]))
    assert apply(site, "gpuledger", "--confirm") == {"gpu01": "excluded"}
    ours = {"key": KEY, "value": "repeat_offender", "effect": "NoSchedule"}
    assert marks(lab) == ("repeat_offender", [ADMINS_TAINT, ours])
    create_pod(lab, "waiting")
    assert not is_placed(lab, "waiting")
    assert apply(site, "gpuledger", "--confirm") == {"gpu01": "unchanged"}
    assert apply(site, "expired", "--confirm") == {"gpu01": "released"}
    assert wait_for(lambda: lab.pod("waiting")["spec"].get("nodeName"), "the pod's placement") == "gpu01"


def test_an_affinity_keeps_a_pod_off_and_an_empty_one_does_not(lab, site):
    for settings in ("gpuledger", "expired"):
        create_pod(lab, settings, **yaml.safe_load(exported(site, settings, "k8s-affinity")))
    assert (is_placed(lab, "gpuledger"), is_placed(lab, "expired")) == (False, True)


def test_the_scripts_mark_and_unmark(lab, site):
    def run(settings, name):
        path = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"
        environment = {"PATH": path, "KUBECONFIG": str(lab.kubeconfig), "HOME": str(site.root)}
        subprocess.run(["sh", "-c", exported(site, settings, name)], env=environment, check=True, timeout=120)
        label, taints = marks(lab)
        return label, {taint["key"] for taint in taints} - {ADMINS_TAINT["key"]}

    assert run("gpuledger", "k8s-labels") == ("repeat_offender", set())
    assert run("gpuledger", "k8s-taints") == ("repeat_offender", {KEY})
    assert run("expired", "k8s-taints") == (None, set())


def test_every_pod_of_a_job_is_annotated_and_a_repair_waits_until_the_node_is_empty(lab, tmp_path):
    lab.add_nodes("gpu04", "gpu05")
    lab.apply(DEPLOY / "kubernetes-checkpoint.yaml")
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu04", "gpu05"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [there]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    pods = lab.run_job("train", lab.pod_spec(affinity=affinity), pods=2)
    (bystander,) = lab.run_job("other", lab.pod_spec("gpu02", gpus=1))
    site = Site(tmp_path)
    site.write("probe.csv", f"time,host,check,result\n{ago().isoformat()},gpu04,probe.memory,fail\n")
    site.write(
        "gpuledger.toml",
        f'[[kubernetes]]\nkubeconfig = "{lab.account_kubeconfig("gpuledger", "gpuledger")}"\n'
        '[[files]]\npaths = "probe.csv"\n[checkpoint]\nannotate = true\n'
        '[repair]\nreboot = ["touch", "rebooted-{host}"]\n',
    )
    assert site.run("sync").returncode == 0

    def hooks(*arguments):
        return [(each["action"], each["outcome"]) for each in site.json("apply", *arguments)["hooks"]]

    def asked():
        notes = (lab.pod(name)["metadata"].get("annotations", {}) for name in (*pods, bystander))
        return [each.get("gpuledger.io/checkpoint") for each in notes]

    assert (hooks()[0], asked()) == (("checkpoint", "planned"), [None] * 3)
    assert hooks("--confirm")[0] == ("checkpoint", "ran")
    first, second, other = asked()
    assert (ago(minutes=10) < datetime.fromisoformat(first), second, other) == (True, first, None)
    assert hooks("--confirm") == [("repair", "skipped")]
    for name in pods:
        lab.end_pod(name, 0, "Completed")
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gpu04", "uid": lab.node("gpu04")["metadata"]["uid"]}
    static = {"name": "static", "ownerReferences": [owner]}
    lab.call("POST", PODS, {"metadata": static, "spec": lab.pod_spec(gpus=0, nodeName="gpu04")})
    assert (hooks("--confirm"), (tmp_path / "rebooted-gpu04").exists()) == ([("repair", "ran")], True)


def test_an_account_that_may_only_read_is_told_what_it_lacks(lab, site):
    lab.call("DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gpuledger-apply")
    result = site.run("apply", "--confirm")
    assert (result.returncode, "Allow get and patch on nodes" in result.stdout) == (1, True)
