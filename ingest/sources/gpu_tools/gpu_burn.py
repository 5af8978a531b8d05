"""gpu-burn. It prints OK for a GPU that never ran, and FAULTY for one that was busy, so more is read."""

import re
from dataclasses import dataclass, field, replace
from statistics import median

from gpuledger.ingest.sources.gpu_tools.findings import CUT, Check, Findings, Result

NAME = "gpu-burn"
_LISTED = r"GPU (\d+): (.+) \(UUID: (GPU-[\w-]+)\)"
# Not `Burning for`: where the output goes to a file, each worker prints that again as it ends.
OPENING = r"GPU 0: .+ \(UUID: "
CLOSING = r"Tested \d+ GPUs:"
CONTENT = rf"[\d.]+% +proc'd: |Initialized device \d+ with|{CLOSING}|Couldn't init (?:a GPU test|CUDA)"
_PROGRESS = re.compile(
    r"(?<![\d.])(\d{1,3}(?:\.\d+)?)% +proc'd: (.*?) errors: (.*?)(?:temps:|$)", re.MULTILINE
)
_ERROR = re.compile(r"(?:Couldn't init (?:a GPU test|CUDA)|Failure during compute|Low mem for result).*")
_DEFECT = re.compile("ECC|HARDWARE|NVLINK", re.IGNORECASE)
_SET_UP = re.compile(
    r"^Couldn't init|^Low mem|memory|ALLOC|NOT.SUPPORTED|ARCH_MISMATCH|TIMEOUT|timed out", re.IGNORECASE
)
_WRONG = "computed wrong results"


@dataclass
class _Worker:
    # The products done by each percentage of the run.
    done: list[tuple[float, int]] = field(default_factory=list)
    # By the count of products. Every line repeats a worker's speed until it next reports.
    speeds: dict[str, int] = field(default_factory=dict)
    has_errors: bool = False
    has_died: bool = False
    verdict: str | None = None

    @property
    def has_worked(self) -> bool:
        return any(count > 0 for _, count in self.done)

    @property
    def speed(self) -> float | None:
        """The median. The first reading includes the start-up, so it is left out."""
        return median(later) if (later := list(self.speeds.values())[1:]) else None

    @property
    def has_stalled(self) -> bool:
        return (
            any(percent <= 50 and count == self.done[-1][1] for percent, count in self.done)
            and self.done[-1][0] > 99
        )


def parse(text: str) -> Findings:
    stamps = re.findall(r"Summary at: +(.+)", text)
    findings = Findings(stamp=stamps[-1] if stamps else None)
    workers, errors = _workers(text), list(dict.fromkeys(each.strip() for each in _ERROR.findall(text)))
    tested = re.search(r"Tested (\d+) GPUs", text)
    count = int(tested[1]) if tested else len(workers)
    is_whole = sum(bool(each.verdict) for each in workers.values()) == count > 0
    precision = "tensor" if "Tensor Cores" in text else "double" if "DOUBLES" in text else "float"
    listed = {int(index): (model, uuid) for index, model, uuid in re.findall(_LISTED, text)}
    models = {model for model, _ in listed.values()}
    model = min(models) if len(models) == 1 else None
    # The list is nvidia-smi's. CUDA numbers the GPUs alike only if it sees all, and they are of one model.
    are_named = (
        model and len({uuid for _, uuid in listed.values()}) == count and workers.keys() <= listed.keys()
    )
    whole_host = Check(f"gpu-burn.{precision}", "passed", unit="Gflop/s", model=model)
    passes = []
    for index, worker in workers.items():
        own = replace(whole_host, gpu=listed[index][1] if are_named else None)
        if found := _failure(worker, list(workers.values()), errors):
            result, why = found
            own = replace(own, result=result, said=f"device {index} {why}", is_wrong_result=why == _WRONG)
            findings.checks.append(own)
        elif is_whole and worker.verdict == "OK" and worker.has_worked and not worker.has_died:
            passes.append(replace(own, value=worker.speed))
    findings.checks += passes if are_named else []
    if passes and len(passes) == count < len(listed):
        findings.doubts.append(f"it tested {count} of {len(listed)} GPUs, so the host does not pass")
    elif passes and len(passes) == count:
        slowest = None if are_named else min(filter(None, (each.value for each in passes)), default=None)
        findings.checks.append(replace(whole_host, value=slowest, gpus=count))
    elif not any(check.result != "passed" for check in findings.checks):
        why = f"it could not run ({errors[0]})" if errors else "a GPU shows no work done, so it does not pass"
        findings.doubts.append(why if errors or is_whole else CUT)
    return findings


def _workers(text: str) -> dict[int, _Worker]:
    workers: dict[int, _Worker] = {}
    for percent, work, errors in _PROGRESS.findall(text):
        counts = re.findall(r"(?<![\w.])(-?\d{1,12})([KM]?)(?: \((\d{1,12}) Gflop/s\))?(?= |$)", work)
        notes = re.findall(r"(-?\d+) *(\(\w+!\))?", errors)
        for index, ((count, _, speed), (_, note)) in enumerate(zip(counts, notes, strict=False)):
            worker = workers.setdefault(index, _Worker())
            # A dead worker's count of errors is whatever lay in memory.
            worker.has_died |= count == "-1" or "DIED" in note
            worker.has_errors |= "WARNING" in note and not worker.has_died
            worker.done.append((float(percent), int(count)))
            if speed.strip("0") and not worker.has_died:
                worker.speeds[count] = int(speed)
    for index, verdict in re.findall(r"GPU (\d{1,3}): (OK|FAULTY)\b", text):
        workers.setdefault(int(index), _Worker()).verdict = verdict
    return workers


def _failure(worker: _Worker, workers: list[_Worker], errors: list[str]) -> tuple[Result, str] | None:
    """Errors do not say which worker printed them."""
    defects = [each for each in errors if _DEFECT.search(each) or not _SET_UP.search(each)]
    is_set_up = len(errors) > len(defects)
    if worker.has_errors or (
        worker.verdict == "FAULTY" and not worker.has_died and (worker.has_worked or not is_set_up)
    ):
        return "failed", _WRONG
    if not worker.has_died:
        is_left_behind = (
            worker.has_worked and worker.has_stalled and not all(each.has_stalled for each in workers)
        )
        return ("timeout", "did nothing in the second half") if is_left_behind else None
    if defects and (worker.has_worked or not is_set_up):
        return "failed", f"died: {defects[0]}"
    if is_set_up:
        return None
    # Workers that all die without a word were killed.
    return "inconclusive" if all(each.has_died for each in workers) else "failed", "died"
