"""Statistics and the risk model."""
