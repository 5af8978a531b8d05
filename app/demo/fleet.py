"""The machines, and the work on them."""

from dataclasses import dataclass, field
from random import Random
from uuid import UUID

GPUS_PER_HOST = 8
# Invented versions: the one installed, a harmless update, and the one that may be bad.
FIRST_DRIVER, SECOND_DRIVER, THIRD_DRIVER = "570.100.01", "570.140.02", "575.20.03"
_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")


@dataclass(eq=False)
class Gpu:
    index: int
    uuid: str
    serial: int
    holder: "Attempt | None" = None
    is_announced: bool = False
    is_lost: bool = False
    is_hot: bool = False
    last_xid: int = 0
    corrected_errors: int = 0
    throttled_ns: int = 0

    @property
    def pci(self) -> str:
        return f"0000:{_BUSES[self.index]}:00"


@dataclass(eq=False)
class Host:
    name: str
    rack: str
    pool: "Pool"
    gpus: list[Gpu]
    driver: str = FIRST_DRIVER
    # Loaded at the next boot.
    installed_driver: str = FIRST_DRIVER
    booted_at: int = 0
    is_on: bool = False
    takes_work: bool = True
    running: "list[Attempt]" = field(default_factory=list)
    free_gpus: int = GPUS_PER_HOST


@dataclass(eq=False)
class Pool:
    """A set of like hosts, which is also a Slurm partition."""

    name: str
    model: str
    # GPUs per job, and how often each size is asked for.
    job_sizes: dict[int, int]
    hosts: list[Host] = field(default_factory=list)
    queue: "list[Attempt]" = field(default_factory=list)
    running: "list[Attempt]" = field(default_factory=list)
    maintenance: range = range(0)


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    uid: int
    pool: Pool
    gpus: int
    limit_seconds: int
    # How it ends, and when, if the platform leaves it alone.
    fate: str
    run_seconds: int
    qos: str = "normal"
    may_requeue: bool = False

    @property
    def host_count(self) -> int:
        return max(1, self.gpus // GPUS_PER_HOST)


@dataclass(frozen=True)
class Blame:
    """What really ended an attempt."""

    cause: str
    story: str
    culprits: tuple[Host, ...] = ()


@dataclass(eq=False)
class Attempt:
    job: Job
    submitted_at: int
    started_at: int | None = None
    ended_at: int | None = None
    state: str = "PENDING"
    exit_code: str = "0:0"
    held: dict[Host, list[Gpu]] = field(default_factory=dict)
    blame: Blame | None = None
    output: list[str] = field(default_factory=list)


def new_gpu(index: int, random: Random) -> Gpu:
    uuid = UUID(int=random.getrandbits(128), version=4)
    return Gpu(index, f"GPU-{uuid}", 1_650_000_000_000 + random.randrange(10**9))


def build_fleet(size: int, random: Random) -> list[Pool]:
    h100, a100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"
    train = Pool("train", h100, {8: 26, 16: 20, 32: 18, 64: 15, 128: 10, 256: 6, 512: 3, 1024: 2})
    finetune = Pool("finetune", a100, {8: 55, 16: 25, 32: 15, 64: 5})
    shared = Pool("shared", a100, {1: 50, 2: 25, 4: 25})
    shared_size, finetune_size = max(2, size // 16), max(2, size * 3 // 16)
    pools = [train] * (size - shared_size - finetune_size) + [finetune] * finetune_size
    rack_size = min(16, size // 4)
    for number, pool in enumerate(pools + [shared] * shared_size):
        gpus = [new_gpu(index, random) for index in range(GPUS_PER_HOST)]
        name = f"gpu{number + 1:0{max(3, len(str(size)))}}"
        pool.hosts.append(Host(name, f"rack{number // rack_size + 1:02}", pool, gpus))
    return [train, finetune, shared]
