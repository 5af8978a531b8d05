from datetime import timedelta

import pytest

from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings, find_settings, load_settings


def test_everything_works_without_a_file():
    assert load_settings(None) == Settings()


def test_a_file_saved_on_windows_is_read_and_its_paths_start_beside_it(site):
    text = '\ufeffledger = "data"\r\n[slo]\r\nwindow = "7d"\r\n[[files]]\r\npaths = "logs/*.log"\r\n'
    settings = load_settings(site.write("etc/gpuledger.toml", text))
    assert settings.ledger == site.root / "etc/data"
    assert settings.files[0].paths == [site.root / "etc/logs/*.log"]
    assert settings.slo.window == timedelta(days=7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('timzone = "UTC"', "timzone: no such setting"),
        ('timezone = "Berlin"', "not a time zone"),
        ("[slo]\navailability = 99.95", "slo.availability"),
        ('[[reason]]\npattern = "("', "not a regular expression"),
        ("[[files]]\npaths = []", "files.0.paths"),
        ('[[files]]\npaths = ["a"]\ncolumns = { host = "Asset" }', "needs a `kind`"),
        ('[[kubernetes]]\ntimeout = "0s"', "kubernetes.0.timeout"),
        ("cluster = lab", "not valid TOML"),
        (b"cluster = '\xe9'", "UTF-8"),
    ],
)
def test_a_mistake_is_refused_by_its_place(site, text, message):
    with pytest.raises(Refusal, match=message):
        load_settings(site.write("gpuledger.toml", text))


def test_a_refusal_does_not_repeat_a_value_that_may_be_secret(site):
    with pytest.raises(Refusal) as refusal:
        load_settings(site.write("gpuledger.toml", 'pasword = "hunter2"'))
    assert "hunter2" not in str(refusal.value)


def test_a_named_file_that_is_missing_is_refused(site):
    with pytest.raises(Refusal, match="Check --config"):
        load_settings(site.root / "absent.toml")


def test_the_ledgers_own_file_comes_before_the_working_folders(site, monkeypatch):
    monkeypatch.chdir(site.root)
    assert find_settings(site.folder) is None
    here = site.write("gpuledger.toml", "")
    assert find_settings(site.folder).absolute() == here
    own = site.write("ledger/gpuledger.toml", "")
    assert find_settings(site.folder) == own
