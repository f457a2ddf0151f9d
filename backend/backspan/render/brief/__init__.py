"""The brief forms of a report and a comparison, for coding agents and chat. docs/reports.md explains their keys."""
