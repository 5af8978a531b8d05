import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# The limit, and what each reader's refusal says. Those that fill gigabytes run with the live tests.
SAYS = {
    "line": "A line is over 4 MiB",
    "host list": "host list|more than 200,000 hosts",
    "host name": "host list|over 253 characters",
    "depth": "recursion|damaged",
    "record depth": "no dated line|no column|JSON object|not a kernel log",
}
SAYS_WHEN_LARGE = {
    "ratio": "unpacks to over 5,000 times",
    "size": "over 1 GiB|over 1,024 MiB",
    "host lists": "host lists come to over|host groups stand for over",
    "repeated host lists": "host lists come to over|host groups stand for over",
}


def outcomes(folder, *limits):
    result = subprocess.run(
        [sys.executable, "-m", "tests.ingest.past_limits", folder, *limits],
        cwd=Path(__file__).parents[2],
        # Arrow's own allocator reserves 1 GiB that it never touches, which the cap would count.
        env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


# A process for each, since the cap also counts memory that an earlier case has freed.
LARGE = [
    pytest.param({limit: says}, id=limit, marks=pytest.mark.live) for limit, says in SAYS_WHEN_LARGE.items()
]


@pytest.mark.parametrize("says", [pytest.param(SAYS, id="small"), *LARGE])
def test_every_reader_refuses_input_past_a_limit_under_a_memory_cap(tmp_path, says):
    found = outcomes(tmp_path, *says)
    assert {limit for limit, _, _ in found} == set(says)
    assert [case for case in found if not re.search(says[case[0]], case[2])] == []
