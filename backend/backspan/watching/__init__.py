"""Watches a job to its end.

`watch.py` runs in each watched process, and publishes a report every few seconds. Under `backspan.profile(every=N)`,
`inside.py` sends those to the server. Under `backspan watch`, the script's interpreter may have only torch, so
`script.py` writes them to a folder (`folder.py`), from which a process beside it (`agent.py`) sends them.
"""
