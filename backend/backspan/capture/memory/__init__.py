"""Finds what the program's memory holds: in the detail steps, and when it runs out."""
