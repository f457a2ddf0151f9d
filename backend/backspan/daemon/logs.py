"""Sets up the logging of a long-running process: text for a terminal, or one JSON object on each line."""

import logging
import os
import warnings

from pythonjsonlogger.json import JsonFormatter

from backspan.errors import InputError


def writes_json() -> bool:
    form = os.environ.get("BACKSPAN_LOG_FORMAT") or "text"
    if form not in ("text", "json"):
        raise InputError(f"BACKSPAN_LOG_FORMAT must be text or json, not {form!r}.")
    return form == "json"


def start_logging(text_level: int = logging.WARNING) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "message"], rename_fields={"levelname": "level", "name": "logger"}, timestamp="time"
        )
        if writes_json()
        else logging.Formatter("%(levelname)s %(name)s: %(message)s")
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    # requests silences this as it is imported, but an import on another thread can restore the earlier filters.
    warnings.filterwarnings("ignore", "SOCKS support in urllib3")
    for name in ("backspan", "backspan_worker"):
        logging.getLogger(name).setLevel(logging.INFO if writes_json() else text_level)
