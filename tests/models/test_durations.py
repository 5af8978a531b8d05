import pytest

from gpuledger.models.text.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5m", 300), (" 5 MIN ", 300), ("1h30m", 5400), ("1.5h", 5400), ("2w", 1209600)],
)
def test_a_duration_is_the_sum_of_its_parts(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["", "5", "-5m", "5ms", "1mo", "soon", "1,5h", "999999999w"])
def test_anything_else_is_an_error_with_an_example(text):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (None, "unknown"),
        (-0.2, "0 s"),
        (59.6, "1 min"),
        (12000, "3 h 20 min"),
        (86400, "1 d"),
        (-90, "-1 min 30 s"),
    ],
)
def test_a_duration_shows_its_two_largest_units(seconds, text):
    assert format_duration(seconds) == text
