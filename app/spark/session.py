"""The connection to Spark, and what every task has in common."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import duckdb
from tzlocal import get_localzone_name

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder, connect, sql_text
from gpuledger.queries.build.versions import code_version

Item = TypeVar("Item")
Result = TypeVar("Result")
_ERROR_LINE = re.compile(r"^[\w.: ]*(?:Error|Exception): .*", re.MULTILINE)


@dataclass(frozen=True)
class Spark:
    context: Any
    # Shared with the executors. It exists while the ledger is being written.
    scratch: Path

    def run(self, name: str, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """One task for each item; the results in their order."""
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException

        if not items:
            return []
        self.context.setJobDescription(name)
        checked = partial(_checked, task, _version(), self.scratch)
        try:
            results: list[Result | Refusal] = (
                self.context.parallelize(items, len(items)).map(checked).collect()
            )
        except (Py4JError, PySparkException) as error:
            raise Refusal(
                f"Spark failed while {name}: {_cause(error)}. The ledger is unchanged. "
                "Check that each executor has gpuledger and enough memory, then run the command again."
            ) from None
        if refusal := next((result for result in results if isinstance(result, Refusal)), None):
            raise refusal
        return [result for result in results if not isinstance(result, Refusal)]


@contextmanager
def connected(master: str, ledger: Path) -> Iterator[Spark]:
    try:
        from py4j.protocol import Py4JError
        from pyspark import SparkConf, SparkContext
        from pyspark.errors import PySparkException
    except ImportError:
        raise Refusal("--engine spark needs Spark. Install it with: pip install 'gpuledger[spark]'") from None
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise Refusal("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    configuration = SparkConf().setMaster(master).setAppName("gpuledger")
    configuration.setAll([("spark.ui.enabled", "false"), ("spark.log.level", "OFF")])
    # A time without a zone must not depend on the executor that reads it.
    configuration.setExecutorEnv("TZ", get_localzone_name() or "UTC")
    try:
        context = SparkContext(conf=configuration)
    except (Py4JError, PySparkException, OSError) as error:
        raise Refusal(f"Cannot start Spark: {_cause(error)}. Check --master, and Java's version.") from None
    with context:
        yield Spark(context, LedgerFolder(ledger.absolute()).scratch)


@contextmanager
def task_database(scratch: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database in memory, and a folder for this attempt's results."""
    folder = scratch / uuid4().hex
    folder.mkdir()
    with connect() as connection:
        connection.execute(f"set temp_directory = {sql_text(folder)}")
        # Spark sets this to the cores of one task.
        if threads := os.environ.get("OMP_NUM_THREADS"):
            connection.execute(f"set threads = {int(threads)}")
        yield connection, folder


def _checked(task: Callable[[Item], Result], version: str, scratch: Path, item: Item) -> Result | Refusal:
    """A refusal is returned, since trying again would not help."""
    if version != _version():
        return Refusal("An executor has another version of gpuledger. Install the same one everywhere.")
    if not os.access(scratch, os.W_OK):
        return Refusal(f"An executor cannot write to {scratch}. Keep the ledger in a folder that all share.")
    try:
        return task(item)
    except Refusal as refusal:
        return refusal


def _version() -> str:
    return f"{metadata.version('gpuledger')}/{code_version()}"


def _cause(error: Exception) -> str:
    """One line of a Java stack trace."""
    text = str(error)
    found = _ERROR_LINE.findall(text)
    return str(found[-1] if found else text.partition("\n")[0]).strip(": .")[:400]
