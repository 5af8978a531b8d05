"""Forgetting the past without changing the present.

A horizon divides the two. `prune` deletes landed facts from before it, apart from those that
something after it still rests on. Judged without their neighbours those would mislead, so readers
see each derived table through the `retained` condition at its head.
"""
