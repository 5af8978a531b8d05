"""A ledger's settings apply from any folder."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuledger.app.cli import cli
from gpuledger.app.cli.context import Workspace
from gpuledger.app.pipeline.update import loading, updating
from gpuledger.app.web.settings import ServedSettings
from gpuledger.ingest.store.writer import writing
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import LedgerFolder
from tests.models.test_settings_secrets import WITH_SECRETS
from tests.queries.history import job
from tests.support import FIXTURES, Site
from tests.support.faults import hosts_of, outage
from tests.support.troubles import ago, boot_line

pytestmark = pytest.mark.slow

RULES = 'timezone = "Asia/Tokyo"\naliases = { old = "gpu01" }\n'
PIN = f'[[exclusion.pin]]\nhosts = "gpu02"\nreason = "slow"\nuntil = {ago(days=-5):%F}\n'
OTHER = 'timezone = "Europe/Paris"\n'


def run(folder, *arguments, ledger):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        result = CliRunner().invoke(cli, ["--ledger", str(ledger), *map(str, arguments)])
    assert isinstance(result.exception, Refusal | SystemExit | None), result.exc_info
    return result


class Lab(Site):
    """Its settings lie in etc/site.toml, where no command looks, and its commands run in `elsewhere`."""

    def __init__(self, root):
        super().__init__(root)
        self.file, self.elsewhere = root / "etc/site.toml", root / "elsewhere"
        self.elsewhere.mkdir(exist_ok=True)

    def attempt(self, *arguments):
        return run(self.elsewhere, *arguments, ledger=self.folder)

    def do(self, *arguments):
        result = self.attempt(*arguments)
        assert result.exit_code == 0, (result.exception, result.output)
        return result

    def chosen(self, ledger=None):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.elsewhere)
            return Workspace(ledger or self.folder, None).settings

    def changes(self):
        entries = json.loads(self.do("audit", "--format", "json").stdout)
        return [entry for entry in entries if entry["change"] == "settings"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("original"))
    lab.write("etc/site.toml", RULES + PIN)
    lab.settings = Workspace(lab.folder, lab.file).settings
    lab.land(outage("old"), *job(on="gpu02"))
    lab.ingest("kernel", lab.write("kern.log", boot_line("gpu02", ago(minutes=1))), cluster="lab")
    shutil.copytree(lab.root, lab.root.with_name("original-saved"), symlinks=True)
    return lab


@pytest.fixture
def lab(original):
    """Put back at the same path, since a ledger notices that it has moved."""
    shutil.rmtree(original.root)
    shutil.copytree(original.root.with_name("original-saved"), original.root, symlinks=True)
    return Lab(original.root)


@pytest.fixture
def old(tmp_path):
    """A ledger of the last release."""
    with tarfile.open(FIXTURES / "ledgers/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Lab(tmp_path)


def set_meta(site, name, value):
    with writing(LedgerFolder(site.folder), print) as connection:
        schema.write_meta(connection, name, value)


def test_gate_run_elsewhere_stops_a_pinned_host_with_the_file_and_without(lab):
    assert lab.attempt("gate", "gpu02").exit_code == 3
    lab.file.unlink()
    result = lab.attempt("gate", "gpu02")
    assert result.exit_code == 3
    assert f"{lab.file} is not here. Using the ledger's copy" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "override 1 --cause user --note typo",
        "record repair gpu02 --step reboot --note done",
        "forget ../kern.log --confirm",
        "rebuild",
    ],
)
def test_a_write_beside_another_ledgers_file_keeps_the_sites_rules(lab, command):
    lab.write("elsewhere/gpuledger.toml", OTHER)
    assert "is not this ledger's settings file" in lab.do(*command.split()).stderr
    assert hosts_of(lab) == ["gpu01"]
    assert len(lab.changes()) == 1


def test_a_write_without_the_file_keeps_the_rules_and_the_file_counts_again_when_it_is_back(lab):
    lab.file.unlink()
    lab.write("elsewhere/gpuledger.toml", OTHER)
    lab.do("rebuild")
    assert (hosts_of(lab), lab.chosen().timezone) == (["gpu01"], "Asia/Tokyo")
    lab.file.write_text('timezone = "UTC"')
    assert lab.chosen().timezone == "UTC"


def test_an_edit_applies_to_readers_at_once_and_a_mistake_is_refused(lab):
    lab.file.write_text(OTHER)
    assert lab.chosen().timezone == "Europe/Paris"
    lab.file.write_text("timzone = 1")
    assert "timzone: no such setting" in str(lab.attempt("gate", "gpu02").exception)
    assert 'timezone = "Asia/Tokyo"' in lab.do("settings").stdout


def test_a_file_that_was_moved_to_the_working_folder_is_known_again(lab):
    moved = lab.file.rename(lab.elsewhere / "gpuledger.toml")
    assert lab.chosen().origin.file == moved


def test_a_file_that_only_names_the_ledger_gives_that_ledgers_settings(lab, monkeypatch):
    monkeypatch.chdir(lab.write("elsewhere/gpuledger.toml", 'ledger = "../ledger"').parent)
    settings = Workspace(None, None).settings
    assert (settings.timezone, settings.origin.notices) == ("Asia/Tokyo", ())


def test_another_ledgers_invalid_file_does_no_harm(lab):
    lab.write("elsewhere/gpuledger.toml", "not TOML")
    assert lab.chosen().timezone == "Asia/Tokyo"


def test_config_is_for_one_reading_command_even_if_that_derives_again_after_an_upgrade(lab):
    trial = lab.write("trial.toml", OTHER)
    set_meta(lab, "code_version", "earlier")
    assert "Deriving it again" in lab.do("--config", trial, "sql", "select 1").stderr
    assert (hosts_of(lab), lab.chosen().timezone) == (["gpu01"], "Asia/Tokyo")


def test_config_on_a_write_becomes_the_ledgers_file(lab):
    other = lab.write("other.toml", OTHER)
    said = lab.do("--config", "../other.toml", "rebuild").stderr
    assert f"uses the settings in {other}, in place of {lab.file}" in said
    assert (hosts_of(lab), lab.chosen().timezone) == (["old"], "Europe/Paris")


def test_a_user_who_may_not_read_the_file_gets_the_copy_and_hears_when_it_is_behind(lab, monkeypatch):
    def refusing(path, *arguments, real=Path.open, **options):
        if path == lab.file:
            raise PermissionError
        return real(path, *arguments, **options)

    with lab.file.open("a") as stream:
        monkeypatch.setattr(Path, "open", refusing)
        settings = lab.chosen()
        assert (settings.exclusion.pin[0].hosts, settings.origin.notices) == (["gpu02"], ())
        stream.write("# edited")
    assert "has changed, and you may not read it" in lab.chosen().origin.notices[0]


def test_a_site_that_is_copied_whole_follows_its_own_copy_of_the_file(lab, tmp_path):
    copy = shutil.copytree(lab.root, tmp_path / "copy", symlinks=True)
    lab.file.write_text(OTHER)
    assert lab.chosen(copy / "ledger").origin.file == copy / "etc/site.toml"


def test_a_copied_ledger_takes_no_other_settings_that_lie_at_the_remembered_path(lab, tmp_path):
    copy = shutil.copytree(lab.folder, tmp_path / "copy", symlinks=True)
    lab.file.write_text(OTHER)
    assert lab.chosen(copy).timezone == "Asia/Tokyo"


def test_sync_elsewhere_finds_relative_paths_and_a_change_alone_is_published_and_audited(lab, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ana")
    lab.write("etc/a.csv", "host,start,end\ngpu02,2026-03-02 10:00,2026-03-02 11:00\n")
    text = f'{RULES}[[files]]\npaths = "a.csv"\n'
    folder, published = LedgerFolder(lab.folder), []
    for addition in ("", "# a comment", "[exclusion]\ncap = 0.5"):
        lab.file.write_text(text + addition)
        lab.do("sync")
        published.append(folder.current_snapshot())
    assert hosts_of(lab) == ["gpu01", "gpu02"]
    assert published[0] == published[1] != published[2]
    newest, earlier, _ = lab.changes()
    assert (newest["user"], newest["destination"]) == ("ana", str(lab.file))
    assert newest["reason"].startswith("Set exclusion.cap = 0.5. The file belongs to ")
    assert 'Removed exclusion.pin {hosts = ["gpu02"]' in earlier["reason"]


def test_a_slow_load_does_not_undo_a_change_that_was_published_meanwhile(lab):
    with loading(lab.folder, lab.chosen()):
        lab.do("--config", lab.write("other.toml", OTHER), "rebuild")
    assert (hosts_of(lab), lab.chosen().timezone) == (["old"], "Europe/Paris")


def test_a_file_that_goes_bad_during_a_write_leaves_the_last_good_settings(lab):
    with updating(lab.folder, lab.chosen()):
        lab.file.write_text("not TOML")
    lab.file.unlink()
    assert (hosts_of(lab), len(lab.changes())) == (["gpu01"], 1)


def test_rebuild_elsewhere_mends_lost_snapshots_with_the_sites_rules(lab):
    for snapshot in LedgerFolder(lab.folder).numbered_snapshots():
        snapshot.write_text("damaged")
    lab.do("rebuild")
    assert (hosts_of(lab), lab.chosen().timezone) == (["gpu01"], "Asia/Tokyo")


def test_no_secret_reaches_the_ledger_its_backup_or_the_audit(lab):
    lab.file.write_text(WITH_SECRETS)
    said = lab.do("rebuild").output + lab.do("settings").output + lab.do("audit").output
    lab.do("backup", lab.root / "backup")
    stored = str(lab.tuples("from landed.meta"))
    assert "prometheus.test" in stored and "hunter2" not in (said + stored).lower()
    files = [lab.root / "backup", *filter(Path.is_file, lab.folder.rglob("*"))]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


@pytest.mark.parametrize("command", ["sync", "apply", "alerts --send"])
def test_the_copy_reaches_no_server(lab, command):
    lab.file.unlink()
    assert f"needs {lab.file} itself" in str(lab.attempt(*command.split()).exception)


def test_a_backup_restores_the_settings_and_they_can_become_a_file_again(lab, tmp_path):
    lab.do("backup", tmp_path / "backup")
    lab.file.unlink()
    restored = Lab(tmp_path)
    restored.do("restore", tmp_path / "backup")
    assert restored.attempt("gate", "gpu02").exit_code == 3
    assert restored.changes() == lab.changes()
    copy = restored.chosen()
    file = restored.write("ledger/gpuledger.toml", restored.do("settings").stdout)
    assert (restored.chosen().origin.file, restored.chosen().model_dump()) == (file, copy.model_dump())


def test_restore_says_that_a_file_which_differs_from_the_backup_applies(lab):
    lab.do("backup", "backup")
    lab.file.write_text(OTHER)
    assert f"{lab.file} applies, and differs" in lab.do("restore", "backup", "--replace").stderr


def test_init_does_not_put_a_template_before_the_ledgers_file(lab):
    assert f"{lab.file} exists already" in str(lab.attempt("init").exception)
    assert lab.chosen().timezone == "Asia/Tokyo"


def test_a_ledger_without_a_file_takes_the_working_folders_unless_that_has_its_own_ledger(tmp_path):
    lab = Lab(tmp_path).land(outage("old"))
    lab.write("elsewhere/gpuledger.toml", OTHER)
    assert lab.chosen().timezone == "Europe/Paris"
    shutil.copytree(lab.folder, lab.elsewhere / "ledger", symlinks=True)
    assert lab.chosen().timezone is None
    lab.write("gpuledger.toml", RULES)
    assert lab.chosen().timezone == "Asia/Tokyo"


def test_a_ledger_of_the_last_release_learns_the_file_beside_it_from_any_command(old):
    file = old.write("gpuledger.toml", OTHER)
    old.do("sql", "select 1")
    file.unlink()
    assert old.chosen().timezone == "Europe/Paris"


@pytest.mark.parametrize("trace", ["rules_edition", "files/0123", "cursor/slurm//lab"])
def test_a_ledger_of_the_last_release_whose_settings_are_missing_opens_but_says_so_and_shuts_the_gate(
    old, trace
):
    set_meta(old, trace, "{}")
    for command in (["rebuild"], ["jobs"]):
        result = old.attempt(*command)
        assert (result.exit_code, "--config FILE rebuild" in result.stderr) == (0, True)
    assert "without the ledger's settings" in str(old.attempt("gate", "gpu01").exception)


def test_a_ledger_of_the_last_release_takes_no_file_with_other_rules_from_the_working_folder(old):
    old.write("elsewhere/gpuledger.toml", RULES)
    assert old.chosen().aliases == {}
    old.write("elsewhere/gpuledger.toml", OTHER)
    assert old.chosen().timezone == "Europe/Paris"


def test_a_running_process_follows_the_file_and_keeps_the_last_good_settings(lab):
    watcher = Workspace(lab.folder, None).watcher
    lab.file.write_text(OTHER)
    good, problem = watcher.current()
    assert (good.timezone, problem) == ("Europe/Paris", None)
    lab.file.write_text("timzone = 1")
    settings, problem = watcher.current()
    assert settings == good and "Keeping the last good settings" in problem and "timzone" in problem
    lab.file.unlink()
    settings, problem = watcher.current()
    assert settings == good and "is gone" in problem
    lab.file.write_text(RULES)
    settings, problem = watcher.current()
    assert (settings.timezone, problem) == ("Asia/Tokyo", None)


def test_the_app_follows_who_is_allowed_but_no_edit_removes_its_login(lab):
    login = '[web]\nproxy_header = "X-User"\nallow = ["{}"]\n'
    lab.file.write_text(login.format("ana"))
    workspace = Workspace(lab.folder, None)
    served = ServedSettings(workspace.watcher, workspace.settings.web.model_copy(update={"port": 1}))
    lab.file.write_text(login.format("bo"))
    settings, problem = served.current()
    assert (settings.web.allow, settings.web.port, problem) == (["bo"], 1, None)
    lab.file.write_text(OTHER)
    settings, problem = served.current()
    assert (settings.timezone, settings.web.proxy_header, settings.web.allow) == (
        "Europe/Paris",
        "X-User",
        ["bo"],
    )
    assert "Restart" in problem
