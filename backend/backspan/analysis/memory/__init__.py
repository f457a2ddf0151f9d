"""Follows blocks of memory: their kinds, the peak, a failed request, and replays of changes that lower the peak."""
