"""What really happened, for tests to score against. The product never reads it."""

from typing import Any

from gpuledger.app.demo.episodes import RackOutage
from gpuledger.app.demo.failures import Failures
from gpuledger.app.demo.fleet import THIRD_DRIVER
from gpuledger.app.demo.slurm_files import slurm_time
from gpuledger.app.demo.speeds import Speeds
from gpuledger.models.text.durations import DAY


def truth(failures: Failures, rack_outage: RackOutage | None, speeds: Speeds) -> dict[str, Any]:
    world = failures.world
    gap = world.scenario.monitoring_gap
    return {
        "failed_attempts": [
            {
                "job_id": str(attempt.job.id),
                "submitted_at": _time(attempt.submitted_at),
                "cause": attempt.blame.cause,
                # Several only when they failed in the same second; naming any one of them is right.
                "culprit_hosts": [host.name for host in attempt.blame.culprits],
                "story": attempt.blame.story,
            }
            for attempt in world.attempts
            if attempt.blame and attempt.ended_at
        ],
        "faults": [
            {
                "host": fault.host.name,
                "gpu_uuid": fault.gpu.uuid,
                "started_at": _time(fault.started_at),
                "cause": fault.kind.cause,
                "story": fault.kind.name,
                "futile_reboots": fault.futile_reboots,
            }
            for fault in failures.history
        ],
        "lemons": [
            {
                "host": lemon.host.name,
                "gpu_uuid": lemon.gpu.uuid,
                "since": _time(lemon.since),
                "failures": lemon.failures,
                "is_replaced": lemon.gpu not in lemon.host.gpus,
            }
            for lemon in failures.lemons
        ],
        "defects": [
            {
                "host": defect.host.name,
                "gpu_uuid": defect.gpu.uuid,
                "kind": defect.kind,
                "since": _time(defect.since),
                "severity": defect.severity,
            }
            for defect in speeds.defects.values()
        ],
        "overheated_gpus": sorted(speeds.overheated),
        "watched_gpu_weeks": sum(len(host.gpus) for host in speeds.hosts)
        * (world.scenario.end - speeds.since)
        / (7 * DAY),
        "bad_driver": THIRD_DRIVER if world.scenario.has_bad_driver else None,
        "rack_outage": rack_outage
        and {
            "rack": rack_outage.rack,
            "hosts": [host.name for host in rack_outage.hosts],
            "started_at": _time(rack_outage.started_at),
        },
        "monitoring_gap": {"started_at": _time(gap.start), "ended_at": _time(gap.stop)},
    }


def _time(seconds: int) -> str:
    return f"{slurm_time(seconds)}+00:00"
