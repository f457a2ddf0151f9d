"""The figures of `capture_cost.py`, a module for each."""
