"""Drains on a real Slurm that are held by a requeued job, and by one with no time limit."""

import time
from types import SimpleNamespace

import pytest

from tests.live.slurm_lab import slurm_lab
from tests.support import Site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.live
UNTIL_TOLD = "until [ -e finish ]; do sleep 0.5; done"
DRAINS = """
    select host, is_open, blocking_job_id, jobs.attempt, drains.time_limit_seconds
    from drain_phases as drains left join jobs on jobs.attempt_id = blocking_attempt_id order by host
"""


def drain(lab, hosts):
    """Returns once the drain is past its deadline, which Slurm's clock counts in whole seconds."""
    lab.set_node(hosts, "drain", "ECC errors rising")
    due = time.time() + 2
    wait_for(lambda: time.time() > due)


def synced(lab, site, more=""):
    site.write("ledger/gpuledger.toml", f'[alerts]\ndrain_deadline = "1s"\n[[slurm]]\nhistory = "2d"\n{more}')
    lab.gpuledger("--ledger", site.folder, "sync")
    return site


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """One job holds gpu01, is requeued, and then holds gpu02. Another holds gpu03 with no limit."""
    root = tmp_path_factory.mktemp("drains")
    with slurm_lab(hosts=3, requeue_seconds=10) as lab:
        endless = lab.submit(UNTIL_TOLD, "-w", "gpu03", "--gres=gpu:2", "--time=UNLIMITED", user="bob")
        requeued = lab.submit(UNTIL_TOLD, "-x", "gpu[02-03]", "--gres=gpu:8", "--time=90", "--requeue")
        for job in (endless, requeued):
            lab.wait_for_state(job, "RUNNING")
        drain(lab, "gpu[01,03]")
        polling = synced(lab, Site(root / "polling"))
        first = polling.tuples(DRAINS)

        lab.run("scontrol", "requeuehold", requeued)
        wait_for(lambda: lab.queued(requeued, "State") == "PENDING", "the requeue")
        lab.run("scontrol", "update", f"jobid={requeued}", "excnodelist=gpu03")
        lab.run("scontrol", "release", requeued)
        lab.wait_for_state(requeued, "REQUEUED", "RUNNING")
        drain(lab, "gpu02")
        second = synced(lab, polling).tuples(DRAINS)
        alerts = polling.json("alerts")
        report = polling.json("drains", "--deadline", "1s")

        (lab.work / "finish").touch()
        lab.wait_for_state(requeued, "REQUEUED", "COMPLETED")
        lab.wait_for_state(endless, "COMPLETED")
        events = ("sacctmgr", "-nP", "show", "event", "format=NodeName")
        wait_for(lambda: set(lab.hosts) <= set(lab.run(*events).stdout.split()), "all to be drained")
        synced(lab, polling)
        log = f'timezone = "UTC"\ncontroller_log = "{lab.controller_log}"'
        afterwards = synced(lab, Site(root / "afterwards"), log)
    return SimpleNamespace(**locals())


def test_each_drain_is_held_by_the_attempt_that_ran_there_and_a_requeue_ends_it(staged):
    endless = ("gpu03", True, staged.endless, 1, None)
    assert staged.first == [("gpu01", True, staged.requeued, 1, 5400), endless]
    assert staged.second == [
        ("gpu01", False, staged.requeued, 1, 5400),
        ("gpu02", True, staged.requeued, 2, 5400),
        endless,
    ]


def test_only_the_drains_that_are_still_held_alert(staged):
    overdue = [each for each in staged.alerts if each["name"] == "GpuledgerDrainOverdue"]
    assert {each["host"]: each["summary"].partition("held by ")[2] for each in overdue} == {
        "gpu02": f"job {staged.requeued}.",
        "gpu03": f"job {staged.endless}.",
    }


def test_the_job_with_no_limit_strands_the_gpus_that_it_leaves_free(staged):
    drains = {each["host"]: each for each in staged.report["drains"]}
    assert drains["gpu03"]["stranded_gpu_hours"] == pytest.approx(
        6 * drains["gpu03"]["waited_seconds"] / 3600
    )
    assert drains["gpu01"]["stranded_gpu_hours"] == drains["gpu02"]["stranded_gpu_hours"] == 0
    assert (staged.report["open"], staged.report["p99_seconds"]) == (2, None)


def test_polling_without_the_log_and_one_sync_with_it_give_the_same_drains(staged):
    closed = [(host, False, *rest) for host, _, *rest in staged.second]
    assert staged.polling.tuples(DRAINS) == staged.afterwards.tuples(DRAINS) == closed
    times = "select host, requested_at, drained_at, stranded_gpu_hours from drain_phases order by all"
    assert staged.polling.tuples(times) == staged.afterwards.tuples(times)
