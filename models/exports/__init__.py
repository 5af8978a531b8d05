"""An exclusion list as the text that each tool takes."""

from collections.abc import Callable
from dataclasses import dataclass, fields

from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.listing import ExclusionList
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.exports import kubernetes, slurm
from gpuledger.models.exports.names import Scheduler, accepted
from gpuledger.models.text.tabular import to_csv, to_json


@dataclass(frozen=True)
class Format:
    write: Callable[[ExclusionList], str]
    file_name: str
    meaning: str
    # Whose names these are. A format without one has a cluster column, and may hold several.
    scheduler: Scheduler | None = None

    @property
    def is_script(self) -> bool:
        """It changes the scheduler, where the others only steer one job."""
        return self.file_name.endswith(".sh")


def _csv(listing: ExclusionList) -> str:
    names = [field.name for field in fields(Entry) if field.name != "is_only_unfit"]
    return to_csv([{name: getattr(entry, name) for name in names} for entry in listing.hosts], names)


def _names(listing: ExclusionList) -> str:
    return "".join(f"{entry.host}\n" for entry in accepted(listing, "any"))


FORMATS = {
    "slurm": Format(slurm.host_list, "exclude.txt", "A host list for sbatch --exclude=", "slurm"),
    "slurm-drain": Format(slurm.drains, "drain.sh", "Commands that drain the hosts", "slurm"),
    "slurm-resume": Format(
        slurm.resumes, "resume.sh", "Commands that resume hosts no longer listed", "slurm"
    ),
    "slurm-reservation": Format(slurm.reservation, "reservation.sh", "A reservation of the hosts", "slurm"),
    "k8s-labels": Format(kubernetes.labels, "labels.sh", "Commands that label the nodes", "k8s"),
    "k8s-taints": Format(kubernetes.taints, "taints.sh", "Commands that taint and label the nodes", "k8s"),
    "k8s-device-taints": Format(
        kubernetes.device_taints, "device-taints.sh", "Commands that taint single GPUs, or else nodes", "k8s"
    ),
    "k8s-affinity": Format(kubernetes.affinity, "affinity.yaml", "A node affinity for a pod's spec", "k8s"),
    "json": Format(to_json, "exclusions.json", "Everything, with evidence and what was left out"),
    "csv": Format(_csv, "exclusions.csv", "One row for each host"),
    "names": Format(_names, "hosts.txt", "One name on each line", "any"),
}


def export(listing: ExclusionList, name: str) -> str:
    if FORMATS[name].scheduler and len(listing.clusters) > 1:
        raise Refusal(
            f"The {name} format is for one cluster. Choose one with --cluster: {', '.join(listing.clusters)}."
        )
    if FORMATS[name].is_script:
        listing.require_fresh()
        listing.require_plausible()
    return FORMATS[name].write(listing)


def unwritable(listing: ExclusionList, name: str) -> list[str]:
    """The hosts that this format passes over, because their names cannot be a scheduler's."""
    scheduler = FORMATS[name].scheduler
    written = accepted(listing, scheduler) if scheduler else listing.hosts
    return sorted({entry.host for entry in listing.hosts} - {entry.host for entry in written})
