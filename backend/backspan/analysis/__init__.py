"""Pure functions on a Recording's columns."""
