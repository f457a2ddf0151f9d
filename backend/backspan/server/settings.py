"""The service's settings. Each can be set by a variable named BACKSPAN_ and the setting in capitals."""

import re
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from pydantic import AfterValidator, Field, IPvAnyNetwork, PositiveFloat, PositiveInt, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from backspan.errors import InputError
from backspan.model.given_peaks import GivenPeaks
from backspan.remote.hosts import is_loopback
from backspan.server.alerts.hosts import checked_entry


def _prefix(path: str) -> str:
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", path, re.ASCII):
        raise ValueError("must be a path such as /backspan")
    return path.rstrip("/")


def _public_url(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~-]+)*/?", url, re.ASCII):
        raise ValueError("must be the dashboard's address, such as https://example.com/backspan")
    return url.rstrip("/")


def _peaks_file(text: str) -> str:
    try:
        given = GivenPeaks.parse(text)
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from error
    if given.for_any_device:
        raise ValueError("must be a JSON file that names each device, since a server reads runs of many")
    return text


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BACKSPAN_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    root_path: Annotated[str, AfterValidator(_prefix)] = ""
    allowed_hosts: list[str] = Field(default_factory=list)

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("backspan"))
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    blob_url: str | None = None
    max_upload_bytes: PositiveInt = 32 << 30
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    # How long a run waits for more of its ranks before it is read without them.
    rank_wait_s: PositiveFloat = 10
    # How many files the server reads at once, if it has no ingest services. By default one for each core.
    ingest_processes: Annotated[int, Field(ge=1, le=64)] | None = None
    # How long a watched job's rank may end no step, or send no report, before an alert is raised.
    watch_silence_s: PositiveFloat = 120
    # The process that reads an upload takes this from the environment. Here it is only checked.
    peaks: Annotated[str, AfterValidator(_peaks_file)] | None = None

    require_login: bool = True
    owner_token: bool = True
    worker_token: Annotated[str, Field(min_length=16)] | None = Field(default=None, repr=False)
    proxy_user_header: str | None = None
    proxy_secret: Annotated[str, Field(min_length=16)] | None = Field(default=None, repr=False)
    trusted_proxies: list[IPvAnyNetwork] = Field(default_factory=list)
    session_days: Annotated[float, Field(gt=0, le=365)] = 14

    # The hosts that the destinations of alerts may name, and the start of the links in alerts.
    alert_hosts: list[Annotated[str, AfterValidator(checked_entry)]] = ["hooks.slack.com"]
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None

    lease_s: PositiveFloat = 20
    max_attempts: PositiveInt = 3

    @model_validator(mode="after")
    def _names_its_proxy(self) -> "Settings":
        if self.proxy_user_header and not self.trusted_proxies:
            raise ValueError("BACKSPAN_PROXY_USER_HEADER needs BACKSPAN_TRUSTED_PROXIES, or anyone could send it")
        return self

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """Read the environment, overridden by the values in `given` that are not None.

        An invalid setting raises InputError with the name of its variable.
        """
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            variable = f"BACKSPAN_{str(problem['loc'][0]).upper()}: " if problem["loc"] else ""
            raise InputError(f"{variable}{problem['msg'].removeprefix('Value error, ')}.") from error
        except SettingsError as error:
            if "alert_hosts" in str(error):
                raise InputError('BACKSPAN_ALERT_HOSTS must be a JSON list, such as ["hooks.slack.com"].') from error
            if "trusted_proxies" in str(error):
                raise InputError('BACKSPAN_TRUSTED_PROXIES must be a JSON list, such as ["10.0.0.5"].') from error
            raise InputError('BACKSPAN_ALLOWED_HOSTS must be a JSON list, such as ["gpu-7"].') from error

    @property
    def is_open(self) -> bool:
        """Whether reading and uploading need no token."""
        return is_loopback(self.host) and not (self.require_login or self.proxy_user_header)

    @property
    def folder(self) -> Path:
        return self.data_dir.expanduser().resolve()
