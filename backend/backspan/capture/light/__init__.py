"""Records a step without torch's profiler: the time of each line, and that of each backward node."""
