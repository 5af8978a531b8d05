from itertools import permutations

from gpuledger.models.fleet.host_identity import Authority, Spelling, resolve


def scheduled(name, cluster="lab"):
    return Spelling(cluster, name, Authority.SCHEDULER)


def logged(name, cluster=""):
    return Spelling(cluster, name, Authority.OTHER)


def resolved(*spellings, aliases=None, default=None):
    hosts = resolve(spellings, {each.cluster for each in spellings} - {""}, aliases or {}, default).hosts
    return ["/".join(hosts[each.cluster, each.name]) for each in spellings]


def test_every_spelling_becomes_the_schedulers_in_any_order():
    names = scheduled("gpu01"), logged("GPU01"), logged("gpu01.lab.example."), logged("gpu01:9400")
    assert {host for order in permutations(names) for host in resolved(*order)} == {"lab/gpu01"}


def test_a_schedulers_long_name_is_kept_for_exports():
    assert set(resolved(scheduled("gpu01.lab.example"), logged("gpu01"))) == {"lab/gpu01.lab.example"}


def test_hosts_that_the_scheduler_tells_apart_by_domain_stay_apart():
    assert resolved(scheduled("n1.rack1"), scheduled("n1.rack2")) == ["lab/n1.rack1", "lab/n1.rack2"]


def test_addresses_are_not_cut_at_their_first_dot():
    names = logged("10.0.0.1:9400"), logged("10.0.0.2:9400"), logged("[fd00::1]:9400")
    assert resolved(*names) == ["default/10.0.0.1", "default/10.0.0.2", "default/fd00::1"]


def test_an_alias_joins_an_address_to_its_host():
    assert set(resolved(scheduled("gpu01"), logged("10.0.0.1:9400"), aliases={"10.0.0.1": "gpu01"})) == {
        "lab/gpu01"
    }


def test_a_log_joins_the_one_cluster_that_knows_its_host():
    assert resolved(scheduled("a", "east"), scheduled("b", "west"), logged("b"))[-1] == "west/b"


def test_a_name_in_two_clusters_joins_neither_unless_the_settings_choose():
    names = scheduled("a", "east"), scheduled("a", "west"), logged("a")
    assert resolved(*names) == ["east/a", "west/a", "default/a"]
    assert resolved(*names, default="west")[-1] == "west/a"
