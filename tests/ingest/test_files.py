import bz2
import gzip
import io
import lzma
from contextlib import ExitStack

import pytest
import zstandard

from gpuledger.ingest.io import files
from gpuledger.ingest.io.files import InputFile, find_files
from gpuledger.models.errors import Refusal

PACKERS = [gzip.compress, lzma.compress, bz2.compress, zstandard.compress]


def lines(site, content):
    return list(InputFile(site.write("input", content), "input").lines())


def found(site, *sources):
    with ExitStack() as cleanup:
        paths = [str(site.root / source) for source in sources]
        return [str(file.path.relative_to(site.root)) for file in find_files(paths, cleanup)]


@pytest.mark.parametrize("pack", PACKERS)
def test_archives_are_known_by_content_and_read_to_their_last_member(site, pack):
    assert lines(site, pack(b"a\n") + pack(b"b\n")) == ["a", "b"]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_cut_off_archive_is_refused(site, pack):
    with pytest.raises(Refusal, match="cut short"):
        lines(site, pack(b"line\n" * 1000)[:-6])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_lines_across_chunks(site, monkeypatch, encoding, end):
    monkeypatch.setattr(files, "CHUNK_BYTES", 13)
    wanted = ["a", "", "zwölf", *("é" * length for length in range(1, 15))]
    assert lines(site, end.join(wanted).encode(encoding)) == wanted


def test_bad_utf8_spoils_only_its_own_bytes(site):
    assert lines(site, b"a\xffb\nc") == ["a\ufffdb", "c"]


def test_an_endless_line_and_an_archive_bomb_are_refused(site, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 100)
    with pytest.raises(Refusal, match="A line is over"):
        lines(site, b"x" * 200)
    monkeypatch.setattr(files, "RATIO_APPLIES_FROM_BYTES", 1000)
    with pytest.raises(Refusal, match="unpacks to over"):
        lines(site, bz2.compress(b"\n" * 5_000_000))


def test_folders_and_patterns_give_each_visible_file_once(site):
    for name in ("logs/a.log", "logs/x/y/b.log", "logs/.git/c.log", "odd[1].log"):
        site.write(name, "text")
    assert found(site, "logs", "logs/*.log", "odd[1].log") == ["logs/a.log", "logs/x/y/b.log", "odd[1].log"]
    assert found(site, "logs/**/*.log") == ["logs/a.log", "logs/x/y/b.log"]


def test_a_ledgers_own_files_are_never_input(site):
    site.land()
    site.write("ledger/outages.csv", "text")
    assert found(site, ".") == found(site, "ledger/*") == ["ledger/outages.csv"]


@pytest.mark.parametrize("name", ["absent", "x" * 300])
def test_a_path_that_leads_nowhere_is_refused(site, name):
    with pytest.raises(Refusal, match="Check the path"):
        found(site, name)


def test_standard_input_can_be_read_twice_and_has_no_age(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"a\n"))))
    with ExitStack() as cleanup:
        [file] = find_files(["-"], cleanup)
        assert (file.head(), list(file.lines()), file.modified_at) == ("a\n", ["a"], None)
    assert not file.path.exists()
