"""What the fleet's failure rate means for one large job."""

from math import ceil

from gpuledger.dashboards.kit.blocks import Blocks, Control, Toolbar
from gpuledger.dashboards.kit.markup import Card, cards, heading, note, notice
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, percent
from gpuledger.models.errors import Refusal
from gpuledger.models.stats.interruptions import TrainingJob, outlook
from gpuledger.models.text.durations import HOUR, format_duration
from gpuledger.models.text.tabular import counted
from gpuledger.queries.reliability.failure_rates import failure_rate, gpus_per_host

# Parameter: label, and the least, the most and the step.
_INPUTS: dict[str, tuple[str, tuple[float, float, float]]] = {
    "gpus": ("GPUs", (1, 1_000_000, 1)),
    "hours": ("Run time (hours)", (1, 100_000, 1)),
    "write": ("Checkpoint stall (s)", (1, 86_400, 1)),
    "restart": ("Restart time (min)", (0, 10_000, 1)),
}


def section(view: View) -> Blocks:
    measured = view.ask(failure_rate)
    usual = view.settings.advice
    defaults = {
        "gpus": 1024,
        "hours": 24,
        "write": usual.checkpoint_write.total_seconds(),
        "restart": usual.restart.total_seconds() / 60,
    }
    values = {name: view.number(name, defaults[name], *bounds[:2]) for name, (_, bounds) in _INPUTS.items()}
    controls = [
        Control("number", name, label, values[name], bounds=bounds)
        for name, (label, bounds) in _INPUTS.items()
    ]
    own_rate = measured.per_1000_host_days if measured.failures else None
    is_given = view.get("rate") is not None
    hint = f"measured: {amount(own_rate)}"
    yield heading(
        "Will a large job be interrupted?", "Hosts fail independently, and any one failure stops the job."
    )
    yield Toolbar(
        [
            *controls,
            Control("text", "rate", "Failures per 1,000 host-days", view.get("rate") or "", hint=hint),
        ]
    )
    try:
        rate = view.number("rate", own_rate or 0, 0, 1e6)
    except Refusal:
        yield notice(
            "The failure rate must be a number such as 6.5. Leave it empty for the measured one.", "warn"
        )
        return
    if own_rate is None and not is_given:
        yield notice("This period has no measured failure rate. Type one in, or choose a longer period.")
        return
    known_size = view.ask(gpus_per_host)
    size = known_size or 8
    job = TrainingJob(
        ceil(values["gpus"] / size), values["hours"] * HOUR, values["write"], values["restart"] * 60
    )
    result = outlook(job, rate, measured.mttr_seconds)
    spares = "unknown" if result.spare_hosts is None else f"{result.spare_hosts:,}"
    failures = None if is_given else view.link("incidents", view="rates") + "#failures"
    yield cards(
        Card(
            "Chance of interruption",
            percent(result.interruption_chance),
            f"{amount(result.expected_interruptions)} expected, one every "
            f"{format_duration(result.mttf_seconds)}.",
            failures,
        ),
        Card(
            "Checkpoint every",
            format_duration(result.best_checkpoint_seconds),
            "The interval that wastes least.",
            failures,
        ),
        Card(
            "Useful time",
            f"{result.effective_training_ratio:.1%}",
            "After checkpoints, rework and restarts.",
            failures,
        ),
        Card(
            "Spare hosts",
            spares,
            "Enough 99% of the time, at the measured repair time.",
            view.link("incidents", view="outages") + "#outages",
        ),
    )
    basis = f"The job takes {counted(job.hosts, 'host')} of {size} GPUs."
    if not known_size:
        basis += " That size is assumed, since no host's GPU count is known."
    if not is_given:
        low, high = (
            percent(outlook(job, bound or 0, None).interruption_chance)
            for bound in (measured.per_1000_host_days_low, measured.per_1000_host_days_high)
        )
        basis += (
            f" The rate rests on {counted(measured.failures, 'failure')}, so the chance is {low} to {high}."
        )
    yield note(basis)
