"""The vocabulary: tables, settings, rules as data, statistics and formats."""
