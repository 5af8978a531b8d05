"""Landed tables. Each module here lists its own in `TABLES`."""

import pkgutil
from functools import cache
from importlib import import_module

from gpuledger.models.ledger.tables.table import Table


@cache
def landed_tables() -> tuple[Table, ...]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return tuple(table for module in modules for table in getattr(module, "TABLES", ()))
