"""Runs inside the user's process, so it imports only the standard library and torch."""
