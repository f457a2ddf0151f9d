"""Reruns: jobs that run an edit of a run's code in turns with the code as it was."""
