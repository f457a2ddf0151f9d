"""The service's settings. Each can be set by a variable named BACKSPAN_ and the setting in capitals."""

from pathlib import Path

import platformdirs
from pydantic import Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from backspan.hosts import is_loopback


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BACKSPAN_")

    host: str = "127.0.0.1"
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("backspan"))
    require_login: bool = False
    allowed_hosts: list[str] = Field(default_factory=list)
    max_upload_bytes: PositiveInt = 32 << 30
    lease_s: PositiveFloat = 20
    max_attempts: PositiveInt = 3

    @property
    def is_open(self) -> bool:
        """Whether reading and uploading need no token."""
        return is_loopback(self.host) and not self.require_login
