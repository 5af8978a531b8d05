"""For tests of what runs on a GPU host."""

import json

UUID_0, UUID_1 = (f"GPU-00000000-1111-2222-3333-44444444444{index}" for index in range(2))


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def verdicts(rows):
    return {(row["check"], row["gpu"]): row["result"] for row in rows}


def not_passed(rows):
    return {key: result for key, result in verdicts(rows).items() if result != "pass"}
