import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuledger.models.fleet.hostlist import compress, expand


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("gpu[01-03,07],login1", ["gpu01", "gpu02", "gpu03", "gpu07", "login1"]),
        ("n[9-11]", ["n9", "n10", "n11"]),
        ("n[099-100]", ["n099", "n100"]),
        ("r[1-2]n[1-2]-ib", ["r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib"]),
        ("a.example.org, b", ["a.example.org", "b"]),
        ("", []),
    ],
)
def test_a_list_expands_in_order_and_keeps_its_padding(hostlist, names):
    assert expand(hostlist) == names


@pytest.mark.parametrize(
    "hostlist", ["gpu[01-", "gpu[01-04]+", "gpu[4-1]", "gpu[]", "gpu[1,]", "a{0}", "a[b]"]
)
def test_a_cut_off_or_malformed_list_is_an_error(hostlist):
    with pytest.raises(ValueError):
        expand(hostlist)


def test_a_huge_list_is_refused_before_it_is_built():
    with pytest.raises(ValueError, match="more than"):
        expand("a[1-999999999]b[1-999999999]")


def test_neighbours_compress_to_ranges():
    assert compress(["gpu03", "gpu01", "gpu02", "gpu07", "login", "gpu01"]) == "gpu[01-03,07],login"


@given(st.sets(st.from_regex(r"(gpu|r1n|a-)[0-9]{0,3}(x|\.lab)?", fullmatch=True)))
def test_a_compressed_list_expands_to_exactly_its_names(names):
    assert sorted(expand(compress(names))) == sorted(names)
