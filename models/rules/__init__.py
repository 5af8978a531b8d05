"""Rules as data: Xids, other events, job states and node reasons."""
