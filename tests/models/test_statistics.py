"""The formulas, against independent libraries and published figures."""

from math import inf, nan
from random import Random
from zoneinfo import ZoneInfo

import pytest
from lifelines import KaplanMeierFitter
from lifelines.utils import qth_survival_time
from scipy.stats import binomtest

from gpuledger.models.errors import Refusal
from gpuledger.models.stats.interruptions import TrainingJob, outlook
from gpuledger.models.stats.statistics import count_interval, share_interval
from gpuledger.models.stats.survival import percentile, survival_curve
from gpuledger.models.text.tabular import format_share, format_value, plain, to_csv
from gpuledger.models.text.windows import window_named
from tests.support import at

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize("seed", range(12))
def test_percentiles_and_their_intervals_agree_with_lifelines(seed):
    random = Random(seed)
    drains = [(round(random.lognormvariate(4, 1.5)) + 1, random.random() > 0.2) for _ in range(7 + 40 * seed)]
    fitted = KaplanMeierFitter().fit(*zip(*drains, strict=True))
    table = fitted.survival_function_.join(fitted.confidence_interval_)
    curve = survival_curve(drains)
    for step in curve:
        ours = (step.remaining_share, step.remaining_share_low, step.remaining_share_high)
        assert ours == pytest.approx(tuple(table.loc[step.seconds]))
    for share in (0.5, 0.9, 0.99):
        middle, low, high = (qth_survival_time(1 - share + 1e-9, table[name]) for name in table)
        # lifelines reads the collapse of the band at zero as an upper bound.
        high = inf if high < inf and table.loc[high].iloc[0] == 0 else high
        ours = percentile(curve, share)
        assert (ours.seconds or inf, ours.low or inf, ours.high or inf) == (middle, low, high)


def test_without_open_drains_a_percentile_is_the_nearest_rank():
    curve = survival_curve((seconds, True) for seconds in range(1, 101))
    assert [percentile(curve, share).seconds for share in (0.5, 0.9, 0.99)] == [50, 90, 99]


@pytest.mark.parametrize(("part", "whole"), [(0, 5), (5, 5), (40, 50), (995, 1000)])
def test_the_interval_of_a_share_is_wilsons(part, whole):
    assert share_interval(part, whole) == pytest.approx(binomtest(part, whole).proportion_ci(method="wilson"))


def test_the_interval_of_a_count_matches_the_poisson_table():
    assert count_interval(0) == pytest.approx((0, 3.689), abs=0.001)
    assert count_interval(10) == pytest.approx((4.795, 18.390), abs=0.001)


def test_metas_time_to_failure_at_16384_gpus():
    assert round(outlook(TrainingJob(2048, 3600, 0, 300), 6.5, None).mttf_seconds / 3600, 1) == 1.8


@pytest.mark.parametrize(("interval", "ratio"), [(3600, 0.68), (300, 0.93)])
def test_metas_effective_training_time_at_16000_gpus(interval, ratio):
    job = TrainingJob(2000, 3600, 0, 300, interval)
    assert round(outlook(job, 6.5, None).effective_training_ratio, 2) == ratio


def test_one_failure_a_day_gives_the_textbook_chance_interval_and_spares():
    result = outlook(TrainingJob(1000, 86400, 48, 300), 1, 2 * 86400)
    assert result.interruption_chance == pytest.approx(0.632, abs=0.001)
    assert (result.best_checkpoint_seconds, result.spare_hosts) == (pytest.approx(2880), 6)
    for other in (1440, 5760):
        worse = outlook(TrainingJob(1000, 86400, 48, 300, other), 1, None)
        assert worse.effective_training_ratio < result.effective_training_ratio


@pytest.mark.parametrize(
    ("name", "until", "since", "previous"),
    [
        ("7d", at(30), at(23), at(16)),
        # Clocks went forward on 29 March, day 27.
        ("day", at(27, 22), at(26, 23), at(25, 23)),
        ("week", at(9), at(6, 23), at(-1, 23)),
        ("month", at(29, 22), at(-2, 23), at(-30, 23)),
        ("month", at(29, 23), at(29, 22), at(-2, 23)),
        ("quarter", at(40), at(29, 22), at(-61, 23)),
    ],
)
def test_windows_follow_the_calendar_of_the_sites_zone(name, until, since, previous):
    window = window_named(name, until, BERLIN)
    assert (window.since, window.until, window.previous_since) == (since, until, previous)


@pytest.mark.parametrize("name", ["fortnight", "0d"])
def test_what_is_no_window_is_refused(name):
    with pytest.raises(Refusal, match="not a window"):
        window_named(name, at(), BERLIN)


def test_less_than_all_is_never_shown_as_all_nor_unknown_as_a_number():
    shares = (None, 0, 0.9994, 0.99999999, 1)
    assert [format_share(share) for share in shares] == ["unknown", "0%", "99.940%", ">99.9999%", "100%"]
    assert [format_share(share) for share in (8.9e-7, 1e-6)] == ["<0.0001%", "0.0001%"]
    assert (plain(nan), format_value("p50_seconds", None)) == (None, "-")


def test_text_stays_text_in_a_spreadsheet():
    assert to_csv([{"name": "=1+1", "gpus": -1, "hosts": ["a", "b"]}]) == "name,gpus,hosts\n'=1+1,-1,a; b\n"
