"""The parts of `memory_accuracy.py`."""
