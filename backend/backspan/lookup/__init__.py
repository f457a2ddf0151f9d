"""Finds the run that a user names, in local files or on a service, for the commands and the Python API alike."""
