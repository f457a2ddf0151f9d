"""Runs profiling jobs. A worker talks to the server over HTTP only, since it runs users' code."""
