from datetime import timedelta

import pytest

from gpuledger.ingest.sources.slurm.commands import output_of
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.slurm import SlurmSource


def run(*command, **settings):
    with output_of(SlurmSource(**settings), *command) as file:
        return file.head()


def test_the_time_format_survives_a_prefix_that_goes_through_a_shell_as_ssh_does():
    assert (
        run("printenv", "TZ", "SLURM_TIME_FORMAT", command_prefix=["sh", "-c", 'sh -c "$*"', "-"])
        == "UTC\n%s\n"
    )


def test_a_command_that_hangs_is_ended():
    with pytest.raises(Refusal, match="sleep gave no answer"):
        run("sleep", "600", timeout=timedelta(seconds=0.1))


def test_a_missing_command_is_named():
    with pytest.raises(Refusal, match=r"no-such-sacct was not found.*command_prefix"):
        run("no-such-sacct")


def test_the_prefix_stays_out_of_names_and_errors():
    prefix = ["env", "TOKEN=hunter2"]
    with pytest.raises(Refusal, match="failed: bad token") as refusal:
        run("sh", "-c", "echo bad token $TOKEN >&2; exit 1", command_prefix=prefix)
    assert "hunter2" not in f"{refusal.value} {SlurmSource(command_prefix=prefix).name}"
