"""Finds what changes or recurs over a long job. It needs only the standard library, since watched processes run it.

`tracker.py` folds a rank's steps into tallies of bounded size, on which `stalls`, `drift` and `leaks` make findings.
`job.py` joins the ranks' reports, in `backspan watch` and on the server alike.
"""
