"""The Python API that reads runs, for scripts and notebooks. It needs no torch. docs/python.md describes it."""
