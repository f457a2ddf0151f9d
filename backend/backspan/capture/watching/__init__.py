"""Follows every step of a long job at almost no cost: its time, its memory and samples of its stack."""
