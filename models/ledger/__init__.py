"""A ledger's files, format and landed tables."""
