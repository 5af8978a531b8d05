"""What was observed of Kubernetes objects. `version` is the resourceVersion, which orders observations."""

from gpuledger.models.ledger.tables.table import FLAG, INTEGER, TEXT, TIME, Expiry, Table

_OBSERVED = "greatest(stamped_at, seen_at, created_at)"
_OF_POD = "(select any_value({}) from landed.k8s_pods as pod where pod.uid = fact.uid)"

_OBSERVATION = {
    "uid": TEXT,
    "version": INTEGER,
    "is_deleted": FLAG,
    "via": TEXT,  # server, stream (a change in a saved watch) or snapshot
    "stamped_at": TIME,  # the latest time written in the object
    "seen_at": TIME,  # when the server sent it, unless it was replaying the past
    "not_before": TIME,  # after a pause in watching, when the pause began
    "created_at": TIME,
}

NODES = Table(
    "k8s_nodes",
    {
        **_OBSERVATION,
        "host": TEXT,
        "gpus": INTEGER,
        "model": TEXT,
        "pool": TEXT,
        "boot_id": TEXT,
        "driver": TEXT,
        "is_down": FLAG,  # null without a Ready condition
        "ready_changed_at": TIME,
        "ready_reason": TEXT,
        "holds": TEXT,  # JSON: the cordon and the taints that keep work off
        "conditions": TEXT,  # JSON: the bad ones, apart from Ready
        "unchecked": TEXT,  # JSON: the types of the conditions that are Unknown, apart from the kubelet's
        "system_uuid": TEXT,
        "provider_id": TEXT,
        "has_gpu_count": FLAG,  # a label gives `gpus`
        "is_sliced": FLAG,  # by MIG or by sharing
        "offers_per_gpu": INTEGER,  # 1, or the replicas of time slicing; null where the labels do not tell
        "awaits_plugin": FLAG,  # labels tell of GPUs, but no plugin has ever registered
        "gpu_capacity": INTEGER,  # the device plugin's GPUs or slices; null if it lists none
        "gpu_allocatable": INTEGER,  # null where no plugin is meant to run
        "domain": TEXT,
    },
    key=("uid", "version", "is_deleted"),
    newest_first=("seen_at", "stamped_at desc", "via"),
    expiry=Expiry(_OBSERVED, "host", state="uid"),
)

# What DRA's GPU drivers offer on each node.
RESOURCE_SLICES = Table(
    "k8s_resource_slices",
    {
        **_OBSERVATION,
        "host": TEXT,
        "slices": INTEGER,  # how many the node's pool has
        "is_counted": FLAG,  # each of `devices` is one board
        "devices": TEXT,  # JSON: their names, which board each is, and the taints that keep work off them
    },
    key=("uid", "version", "is_deleted"),
    newest_first=("seen_at", "stamped_at desc", "via"),
    expiry=Expiry(_OBSERVED, "host", state="uid"),
)

PODS = Table(
    "k8s_pods",
    {
        **_OBSERVATION,
        "host": TEXT,
        "pod": TEXT,  # namespace/name
        "job_id": TEXT,
        "workload_uid": TEXT,  # null where only a label ties its pods together
        "owner_uid": TEXT,
        "part": TEXT,  # which of its job's pod templates it is from, such as worker or ray-head
        "is_leader": FLAG,  # its success is the whole job's
        "role": TEXT,  # job, or service for one without GPUs, which only holds its host
        "user": TEXT,
        "queue": TEXT,
        "gpus": INTEGER,
        "time_limit_seconds": INTEGER,
        "phase": TEXT,
        "restarts": INTEGER,
        "has_run": FLAG,
        "placed_at": TIME,
        "finished_at": TIME,
        "succeeded_at": TIME,  # when its main containers had exited 0
        "listed_at": TIME,  # the time of the listing that it came in
    },
    key=("uid",),
    newest_first=(
        "is_deleted desc",
        "version desc",
        "listed_at desc",
        "seen_at",
        "stamped_at desc",
        "via desc",
    ),
    expiry=Expiry(f"greatest({_OBSERVED}, listed_at)", names=("job_id", "pod")),
)

# Signs that a pod is ending badly. Later versions of the pod often lose them.
POD_SIGNS = Table(
    "k8s_pod_signs",
    {
        "uid": TEXT,
        "origin": TEXT,  # status, disruption, deletion, queue, waiting or exit
        "container": TEXT,
        "run": INTEGER,  # of an exit: how often the container had been restarted
        "occurred_at": TIME,
        "reason": TEXT,
        "message": TEXT,
        "exit_code": INTEGER,
        "is_late": FLAG,  # of an exit: its time is only when the node noticed
    },
    key=("uid", "origin", "container", "run", "reason"),
    newest_first=("occurred_at",),
    expiry=Expiry(
        _OF_POD.format(f"greatest({_OBSERVED}, listed_at)"),
        names=(_OF_POD.format("job_id"), _OF_POD.format("pod")),
    ),
)

# A listing of all pods, or of all in one namespace. A pod that it leaves out is gone.
POD_LISTINGS = Table(
    "k8s_pod_listings",
    {"namespace": TEXT, "listed_at": TIME, "proves_gone_before": TIME, "not_before": TIME},
    key=("namespace", "listed_at", "proves_gone_before"),
)

JOBS = Table(
    "k8s_jobs",
    {
        **_OBSERVATION,
        "job_id": TEXT,
        "workload_uid": TEXT,
        "part": TEXT,
        "is_leader": FLAG,
        "user": TEXT,
        "queue": TEXT,
        "gpus": INTEGER,  # of each pod
        "parallelism": INTEGER,
        "failed_pods": INTEGER,
        "time_limit_seconds": INTEGER,
        "started_at": TIME,
        "outcome": TEXT,  # Complete or Failed
        "decided_at": TIME,
        "finished_at": TIME,  # when its last pod had stopped
        "reason": TEXT,
        "message": TEXT,
    },
    key=("uid",),
    newest_first=("version desc", "is_deleted desc", "seen_at", "via"),
    expiry=Expiry(_OBSERVED, names=("job_id",)),
)

# One row per try of a RayJob. Its status is wiped for the next try, so a row with an outcome stays.
RAY_JOBS = Table(
    "k8s_ray_jobs",
    {
        **_OBSERVATION,
        "job_id": TEXT,
        "started_at": TIME,
        "outcome": TEXT,  # Complete, Failed or Stopped
        "decided_at": TIME,
        "reason": TEXT,
        "exit_code": INTEGER,
    },
    key=("uid", "started_at"),
    newest_first=("outcome is null", "version desc", "is_deleted desc", "seen_at", "via"),
    expiry=Expiry(_OBSERVED, names=("job_id",)),
)

# The few kinds of Event that outlive the pod or node which they are about.
EVENTS = Table(
    "k8s_events",
    {
        "reason": TEXT,
        "object_uid": TEXT,
        "pod": TEXT,
        "host": TEXT,
        "occurred_at": TIME,
        "message": TEXT,
        "job_id": TEXT,  # of a job that Kueue stopped
        "stop_reason": TEXT,  # see rules/kueue_stops.csv
    },
    key=("reason", "object_uid", "pod", "occurred_at"),
    expiry=Expiry("occurred_at", "host", ("pod", "job_id")),
)

# The lowest version that bore each time. It dates changes that were not seen as they happened.
TICKS = Table(
    "k8s_ticks",
    {"stamped_at": TIME, "version": INTEGER},
    ("stamped_at",),
    ("version",),
    expiry=Expiry("stamped_at"),
)

TABLES = (NODES, RESOURCE_SLICES, PODS, POD_SIGNS, POD_LISTINGS, JOBS, RAY_JOBS, EVENTS, TICKS)
