"""A run as Arrow tables, and SQL over them. docs/sql.md describes the columns."""
