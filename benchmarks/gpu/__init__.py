"""The parts of gpu_check.py. They need only the standard library, except train.py and report_checks.py."""
