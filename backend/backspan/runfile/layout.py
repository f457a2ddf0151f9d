"""The names of a run file's members, and of the profiler ranges that a capture puts into its traces."""

FORMAT = "backspan-run"
# A file has the lowest version that can hold it. Julia's samples need 2, and a light recording or none needs 3.
VERSION = 1
NEWEST_VERSION = 3

MANIFEST = "manifest.json"
PROFILED_TRACE = "rank0/profiled.json"
DETAIL_TRACE = "rank0/detail.json"
LABELS = "rank0/labels.json"
OBSERVED = "rank0/observed.json"
LIGHT = "rank0/light.json"
# This takes the name of a column.
LIGHT_COLUMN = "rank0/light/{}.json"
# The traces come first in the archive, so they identify a run file that was cut off before its manifest.
TRACES = {PROFILED_TRACE, DETAIL_TRACE, LIGHT_COLUMN.format("mark_ns")}
# These take a number.
SCRIPT_TRACE = "rank0/own{}.json"
SOURCE = "sources/{}.txt"
REPEAT = "repeats/{}.backspan"
# In a folder or an archive of ranks, each file's name is this prefix, the rank and any suffix.
PART_PREFIX = "backspan-rank-"
RANK = PART_PREFIX + "{}.backspan"

MARK_PREFIX = "backspan:mark:"
# This is followed by the number of a thread, a colon and the number of its mark.
THREAD_MARK_PREFIX = "backspan:thread:"
RANGE_PREFIX = "backspan:range:"
BACKWARD_PASS = "backspan:backward"
# Covers the capture's own work within a traced step.
OVERHEAD_RANGE = "backspan:pause"
GRAPH_MAKING_BACKWARD_PASS = "backspan:backward:create_graph"

# Ranges that torch itself records.
OPTIMIZER_STEP_PREFIX = "Optimizer.step#"
LOADER_FETCH_PREFIX = "enumerate(DataLoader)"
