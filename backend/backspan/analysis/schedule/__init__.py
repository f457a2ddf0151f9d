"""Turns a recording into a `Schedule`: finds what waited for what, and takes the waiting out."""
