"""Runs our own parsers and SQL inside Spark tasks. The driver stays the ledger's one writer.

Rows travel through files in the ledger's scratch folder, which every executor must see at the same path.
Each attempt at a task writes under a name of its own, so Spark may repeat or duplicate any task.
"""

from gpuledger.app.spark.deriving import derive_in_tasks
from gpuledger.app.spark.reading import land_in_tasks
from gpuledger.app.spark.session import Spark, connected

__all__ = ["Spark", "connected", "derive_in_tasks", "land_in_tasks"]
