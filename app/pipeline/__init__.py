"""Changing a ledger: parse, land, derive, publish."""
