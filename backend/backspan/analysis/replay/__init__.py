"""Replays a `Schedule`, as it was or with changes, and follows its critical path."""
