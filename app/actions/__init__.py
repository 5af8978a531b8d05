"""Acting on schedulers, and the record of it."""
