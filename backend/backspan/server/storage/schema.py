"""Every table that the code declares."""

# Importing a module adds its tables to the metadata.
import backspan.server.alerts.tables
import backspan.server.auth.tables
import backspan.server.ingest.tables
import backspan.server.jobs.tables
import backspan.server.projects.tables
import backspan.server.runs.tables
import backspan.server.storage.orphans
import backspan.server.watches.tables
import backspan.server.workers.tables  # noqa: F401
from backspan.server.storage.database import Base

TABLES = Base.metadata
