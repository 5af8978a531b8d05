"""From a failed probe to the host's return, on the real Slurm, with only `sync` and `apply` at work."""

import json
from datetime import UTC, datetime

import pytest

from gpuledger.queries.advice.hook_runs import hook_runs
from tests.live.slurm_lab import slurm_lab
from tests.live.test_probe import FAULTS
from tests.support import Site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.live
SETTINGS = """timezone = "UTC"
[[slurm]]
history = "1d"
[[files]]
kind = "checks"
paths = "probes/*.jsonl"
cluster = "lab"
[checkpoint]
signal = "USR1"
signal_to = "batch"
[repair]
reboot = ["./repair.sh", "reboot", "{host}"]
power_cycle = ["./repair.sh", "power-cycle", "{host}"]
rebuild = ["./repair.sh", "rebuild", "{host}"]
rma = ["./repair.sh", "rma", "{host}", "{family}"]
settle = "2s"
hosts_per_day = 3
"""
# It notes how the node stood.
REPAIR = """#!/bin/sh
echo "$* $(sinfo -h -p train -n "$2" -o %T)" >> "repairs-$2"
[ "$1" != reboot ] || scontrol reboot "$2"
"""
TRAINING = """trap 'touch saved; until [ -e written ]; do sleep 0.2; done; exit' USR1
touch ready; sleep 600 & wait"""


@pytest.fixture(scope="module")
def lab():
    # As many GPUs as the probe finds: a pass of fewer would return no host.
    with slurm_lab(hosts=3, more="SlurmdTimeout=30", gpus=2) as lab:
        lab.site = Site(lab.work)
        lab.site.write("gpuledger.toml", SETTINGS)
        lab.site.write("repair.sh", REPAIR).chmod(0o755)
        yield lab


@pytest.fixture
def probe(lab, switches):
    """Runs the real probe on two stand-in GPUs, of which one may flip a bit."""

    def probe(host, result):
        env = {"PYTHONPATH": str(FAULTS), "TEST_FAULT": "" if result == "pass" else "flip:bitwise_xor"}
        (lab.work / "probes").mkdir(exist_ok=True)
        done = lab.site.run("probe", "--host", host, "--output", f"probes/{host}.jsonl", env=env)
        assert done.returncode == (0 if result == "pass" else 3), done.stderr

    return probe


def cron(lab, host):
    """What one `sync` and `apply` did to the host."""
    lab.gpuledger("sync")
    report = json.loads(lab.gpuledger("apply", "--confirm", "--format", "json").stdout)
    done = (each for each in report["hooks"] + report["hosts"] if each["host"] == host)
    return [f"{each['action']} {each['outcome']}" for each in done if each["action"] != "none"]


def boot(lab, host):
    """The lab's nodes cannot boot, but slurmd can say that its node has."""
    wait_for(lambda: "REBOOT_ISSUED" in lab.node_state(host), "the reboot")
    lab.stop_daemon(host)
    lab.start_daemon(host, "slurmd", "-D", "-b", "-N", host)
    wait_for(lambda: lab.node_state(host) == {"IDLE", "DRAIN"}, "the boot", 60)


def repairs(lab, host):
    return (lab.work / f"repairs-{host}").read_text().splitlines()


def test_a_failed_probe_leads_to_signal_drain_repair_and_after_a_pass_to_the_return(lab, probe):
    job = lab.submit(TRAINING, "-w", "gpu01", "--gres=gpu:2", "--time=600")
    lab.wait_for_state(job, "RUNNING")
    wait_for((lab.work / "ready").exists, "the job's trap")
    probe("gpu01", "fail")
    assert cron(lab, "gpu01") == ["checkpoint ran", "repair skipped", "exclude excluded"]
    wait_for((lab.work / "saved").exists, "the signal")
    assert cron(lab, "gpu01") == ["repair skipped"]
    (lab.work / "written").touch()
    wait_for(lambda: lab.node_state("gpu01") == {"IDLE", "DRAIN"}, "the job's end")
    probe("gpu01", "pass")
    assert cron(lab, "gpu01") == ["repair ran"]
    boot(lab, "gpu01")
    assert (cron(lab, "gpu01"), "DRAIN" in lab.node_state("gpu01")) == ([], True)
    probe("gpu01", "pass")
    assert cron(lab, "gpu01") == ["release released"]
    lab.wait_for_state(lab.submit("true", "-w", "gpu01"), "COMPLETED")
    assert (cron(lab, "gpu01"), repairs(lab, "gpu01")) == ([], ["reboot gpu01 drained"])
    changes = json.loads(lab.gpuledger("audit", "--format", "json").stdout)
    assert [each["change"] for each in reversed(changes) if each["host"] == "gpu01"] == [
        *("started", "ran", "excluded", "started", "ran", "released")
    ]


def test_a_fault_that_comes_back_climbs_the_ladder_and_stays_out(lab, probe):
    def after(result):
        wait_for(lambda: all(run.settled_at < datetime.now(UTC) for run in hook_runs(lab.site.folder)))
        probe("gpu02", result)
        return cron(lab, "gpu02")

    assert after("fail") == ["repair skipped", "exclude excluded"]
    assert cron(lab, "gpu02") == ["repair ran"]
    boot(lab, "gpu02")
    assert after("pass") == ["release released"]
    assert after("fail") == ["repair skipped", "exclude excluded"]
    assert cron(lab, "gpu02") == ["repair ran"]
    assert after("fail") == ["repair ran"]
    assert after("fail") == ["hold ran", "repair ran"]
    assert (after("pass"), "DRAIN" in lab.node_state("gpu02")) == ([], True)
    assert repairs(lab, "gpu02") == [
        *(f"{step} gpu02 drained" for step in ("reboot", "power-cycle", "rebuild")),
        "rma gpu02 check drained",
    ]
    assert json.loads(lab.gpuledger("host", "gpu02", "--format", "json").stdout)["rule"] == "pending_rma"
    trials = json.loads(lab.gpuledger("remediation", "--format", "json").stdout)["trials"]
    assert ("gpu02", "reboot", "came back") in [
        (each["host"], each["step"], each["result"]) for each in trials
    ]


def test_a_host_returns_from_a_power_cycle_that_slurm_took_for_its_death(lab, probe):
    """No log is loaded, so only Slurm's BootTime shows the boot."""
    lab.site.write("gpuledger.toml", SETTINGS.replace('"reboot", ', '"bmc", ').replace("2s", "30m"))
    probe("gpu03", "fail")
    assert cron(lab, "gpu03") == ["repair skipped", "exclude excluded"]
    assert cron(lab, "gpu03") == ["repair ran"]
    lab.stop_daemon("gpu03")
    wait_for(lambda: "DOWN" in lab.node_state("gpu03"), "Slurm to give up", 120)
    assert cron(lab, "gpu03") == []
    lab.start_daemon("gpu03", "slurmd", "-D", "-b", "-N", "gpu03")
    wait_for(lambda: lab.node_state("gpu03") == {"DOWN", "DRAIN"}, "the boot", 60)
    assert cron(lab, "gpu03") == []
    probe("gpu03", "pass")
    assert cron(lab, "gpu03") == ["release released"], lab.gpuledger("apply").stdout
    lab.wait_for_state(lab.submit("true", "-w", "gpu03"), "COMPLETED")
