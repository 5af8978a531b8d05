"""How running jobs behave: their own mistakes, and what a fault under them does."""

from gpuledger.app.demo.faults import FaultKind
from gpuledger.app.demo.fleet import Attempt, Blame, Host
from gpuledger.app.demo.kernel import Kernel
from gpuledger.app.demo.scheduler import Scheduler
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import HOUR

WATCHDOG_SECONDS = 600
_WATCHDOG = (
    "[rank9]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=48213, OpType=ALLREDUCE, "
    "NumelIn=1048576, NumelOut=1048576, Timeout(ms)=600000) ran for 600012 milliseconds before timing out."
)
# A mistake's state, exit code and last words.
_MISTAKES = {
    "code_error": ("FAILED", "1:0", "[rank0]: KeyError: 'learning_rate'"),
    "gpu_memory": ("FAILED", "1:0", "[rank0]: torch.OutOfMemoryError: CUDA out of memory."),
    "bad_address": ("FAILED", "1:0", "RuntimeError: CUDA error: an illegal memory access was encountered"),
    "segfault": ("FAILED", "11:0", "Fatal Python error: Segmentation fault"),
    "host_memory": ("OUT_OF_MEMORY", "0:125", "DataLoader worker (pid 4101) is killed by signal: Killed."),
    "deadlock": ("FAILED", "6:0", _WATCHDOG),
}


class Programs:
    def __init__(self, world: World, scheduler: Scheduler, kernel: Kernel) -> None:
        self._world = world
        self._scheduler = scheduler
        self._kernel = kernel
        scheduler.on_start.append(self._begin)
        scheduler.on_end.append(self._clean_up)

    def wreck(self, attempt: Attempt, kind: FaultKind, host: Host) -> None:
        """Doom an attempt. It crashes, or hangs until something ends it."""
        if attempt.blame:
            return
        world = self._world
        attempt.blame = Blame(kind.cause, kind.name, (host,))
        if not world.chance(kind.hang_share):
            attempt.output.append(kind.job_output.format(host=host.name))
            world.after(world.random.randint(3, 90), self._scheduler.end, attempt, "FAILED", "1:0")
        elif len(attempt.held) > 1 and world.chance(0.6):
            attempt.output.append(_WATCHDOG)
            world.after(WATCHDOG_SECONDS + world.about(15), self._scheduler.end, attempt, "FAILED", "6:0")
        elif world.chance(0.75):
            world.after(world.about(3 * HOUR), self.cancel, attempt, attempt.job.uid)

    def cancel(self, attempt: Attempt, uid: int, blame: Blame | None = None) -> None:
        if attempt.ended_at is None:
            self._world.controller_says(
                f"_slurm_rpc_kill_job: REQUEST_KILL_JOB JobId={attempt.job.id} uid {uid}"
            )
            self._scheduler.end(attempt, f"CANCELLED by {uid}", blame=blame)

    def _begin(self, attempt: Attempt) -> None:
        self._world.after(attempt.job.run_seconds, self._meet_fate, attempt)
        self._world.after(
            attempt.job.limit_seconds + self._world.random.randint(1, 29), self._time_out, attempt
        )

    def _time_out(self, attempt: Attempt) -> None:
        if attempt.ended_at is None:
            self._world.controller_says(f"Time limit exhausted for JobId={attempt.job.id}")
            self._scheduler.end(attempt, "TIMEOUT", blame=Blame("user", "overruns"))

    def _meet_fate(self, attempt: Attempt) -> None:
        job = attempt.job
        if attempt.ended_at is not None or attempt.blame or not all(host.is_on for host in attempt.held):
            return
        if job.fate == "completes":
            self._scheduler.end(attempt, "COMPLETED")
        elif job.fate == "owner_cancel":
            self.cancel(attempt, job.uid)
        elif job.fate == "admin_cancel":
            self.cancel(attempt, 0, Blame("scheduler", job.fate))
        else:
            state, exit_code, last_words = _MISTAKES[job.fate]
            attempt.output.append(last_words)
            self._log_mistake(attempt)
            self._scheduler.end(attempt, state, exit_code, Blame("user", job.fate))

    def _log_mistake(self, attempt: Attempt) -> None:
        job, random = attempt.job, self._world.random
        host = random.choice(list(attempt.held))
        if job.fate == "bad_address":
            gpu = random.choice(attempt.held[host])
            for code in random.choice(((13, 13, 43), (31,), (31, 43))):
                self._kernel.report(host, gpu, code)
        elif job.fate == "segfault":
            self._kernel.say(
                host, "python3[4101]: segfault at 0 ip 00007f10 sp 00007ffc error 4 in libops.so[7f10+2000]"
            )
        elif job.fate == "host_memory":
            self._kernel.say(
                host,
                "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),"
                f"task_memcg=/slurm/uid_{job.uid}/job_{job.id}/step_0,task=python3,pid=4101,uid={job.uid}",
            )
            self._kernel.say(
                host, "Memory cgroup out of memory: Killed process 4101 (python3) total-vm:91234560kB"
            )

    def _clean_up(self, attempt: Attempt) -> None:
        """Log the Xid 45 that killing a busy process leaves on its GPUs, healthy or not."""
        if attempt.state in ("COMPLETED", "FAILED"):
            status = attempt.exit_code.partition(":")[0]
            self._world.controller_says(f"_job_complete: JobId={attempt.job.id} WEXITSTATUS {status}")
        was_wrecked = attempt.blame is not None and attempt.blame.cause in ("hardware", "driver")
        if was_wrecked or (attempt.state.startswith("CANCELLED") and self._world.chance(0.1)):
            for host, gpus in attempt.held.items():
                if host.is_on and not gpus[0].is_lost:
                    self._kernel.report(host, gpus[0], 45)
