import pytest

from gpuledger.models.rules.node_conditions import judge_condition


@pytest.mark.parametrize(
    ("condition", "when_true", "when_false", "when_unknown"),
    [
        ("Ready", None, "down", "down"),
        ("DiskPressure", "warning", None, None),
        ("KernelDeadlock", "fatal", None, None),
        ("GpuMemWatch", "fatal", None, None),
        ("SysLogsXIDError", "fatal", None, None),
        ("AcceleratedHardwareReady", None, "fatal", None),
        ("GpuUnhealthy", "warning", None, None),
        ("GpuHealthy", None, "warning", None),
        ("FabricNotReady", "warning", None, None),
        ("EtcdIsVoter", None, None, None),
    ],
)
def test_each_condition_is_read_in_its_agents_polarity(condition, when_true, when_false, when_unknown):
    for spell in (str, str.lower):
        judged = [judge_condition(condition, spell(status)) for status in ("True", "False", "Unknown")]
        assert judged == [when_true, when_false, when_unknown]
