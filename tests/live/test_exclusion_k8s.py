"""The real scheduler keeps a pod off an excluded node, and places it there after the expiry."""

import os
import subprocess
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


def test_an_account_that_may_only_read_is_told_what_it_lacks(lab, site):
    lab.call("DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gpuledger-apply")
    result = site.run("apply", "--confirm")
    assert (result.returncode, "Allow get and patch on nodes" in result.stdout) == (1, True)
