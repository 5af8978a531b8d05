"""The one error that users are meant to see."""


class Refusal(Exception):
    """gpuledger will not go on. The message names the cause and the fix."""
