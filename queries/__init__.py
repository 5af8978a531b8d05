"""Derived tables, and the typed functions that read them."""
