"""Runs: their upload, ingest, reports and timelines."""
