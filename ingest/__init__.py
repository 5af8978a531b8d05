"""Sources in, landed rows out; and the one writer of a ledger."""
