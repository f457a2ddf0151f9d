"""Measures two variants until their comparison is decided, and bisects a history. The CLI and the workers share it."""
