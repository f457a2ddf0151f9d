"""Alerts: tells a project's destinations of regressions, slow watched jobs and failed jobs."""
