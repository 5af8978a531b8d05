"""Forgetting the past without changing the present.

A horizon divides the two. `prune` deletes landed facts from before it, apart from those that
something after it still rests on. Judged without their neighbours those would mislead, so after each
derivation `hide_pruned` takes all that ended before the horizon out of the views.
"""

from gpuledger.queries.build.retention.hiding import hide_pruned
from gpuledger.queries.build.retention.horizons import due_horizons, have_moved
from gpuledger.queries.build.retention.pruning import prune

__all__ = ["due_horizons", "have_moved", "hide_pruned", "prune"]
