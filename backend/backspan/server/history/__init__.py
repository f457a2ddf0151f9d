"""Series of runs over time, and comparisons of stored runs."""
