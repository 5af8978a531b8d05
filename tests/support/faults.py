"""What the tests of faults share."""

from gpuledger.models.ledger.storage import attach, connect
from gpuledger.models.ledger.tables.common import NODE_RECORDS
from tests.support import at

HEADER_BYTES, BLOCK_BYTES = 3 * 4096, 256 * 1024


def outage(host):
    times = {"started_at": at(), "ended_at": at(hours=1)}
    return NODE_RECORDS, {"host": host, "origin": "list", "state": "down", **times}


def hosts_of(site):
    return [host for (host,) in site.tuples("select host from outages order by host")]


def damage_column(path, column, *tables):
    """Changes a few bytes in a block that holds this column, as a failing disk might."""
    with connect() as connection:
        attach(connection, path, "ledger", read_only=True)
        query = """
            select coalesce(additional_block_ids[1], block_id) from pragma_storage_info(?)
            where column_name = ? and segment_type != 'VALIDITY'"""
        blocks = [
            connection.sql(query, params=[f"ledger.{table}", column]).fetchall()[0][0] for table in tables
        ]
    with path.open("r+b") as file:
        for block in blocks:
            file.seek(HEADER_BYTES + block * BLOCK_BYTES + 100)
            file.write(b"damage")


def assert_one_message(result, says):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert result.stderr.startswith("gpuledger: ") and result.stderr.count("\n") == 1, result.stderr
    assert says in result.stderr
