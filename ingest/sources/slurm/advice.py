"""The commands that refusals and notices tell people to run."""

SACCT_FIELDS = (
    "JobID,JobIDRaw,Cluster,JobName,User,UID,Account,Partition,State,ExitCode,DerivedExitCode,Reason,"
    "Submit,Start,End,ElapsedRaw,Timelimit,NodeList,ReqTRES,AllocTRES"
)
EVENT_FIELDS = "Cluster,NodeName,Start,End,Duration,State,StateRaw,Reason,TRES,ClusterNodes"
RESERVATION_FIELDS = "Cluster,Name,Start,End,Flags,Nodename"

SAVE_JOBS = f"Run: SLURM_TIME_FORMAT=%s sacct -a -D -P -S now-90days -o {SACCT_FIELDS} > sacct.txt"
SAVE_EVENTS = (
    f"Run: SLURM_TIME_FORMAT=%s sacctmgr -P show event start=now-90days format={EVENT_FIELDS} > events.txt"
)
SAVE_RESERVATIONS = (
    "Run: SLURM_TIME_FORMAT=%s sacctmgr -P show reservation start=now-90days "
    f"format={RESERVATION_FIELDS} > reservations.txt"
)
SAVE_NODES = "Run: SLURM_TIME_FORMAT=%s scontrol show node > nodes.txt"
