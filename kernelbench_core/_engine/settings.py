"""Settings, read from `KERNELBENCH_*` environment variables."""

from pathlib import Path

import platformdirs
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from .._models.errors import RequestError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELBENCH_", env_ignore_empty=True)

    home: Path | None = None
    idle_s: float = Field(default=600, ge=0)

    @classmethod
    def read(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]
            variable = f"KERNELBENCH_{str(first['loc'][0]).upper()}"
            raise RequestError(f"Bad {variable} {first['input']!r}: {first['msg']}.") from None

    def make_cache(self) -> Path:
        """The folder for everything that is kept between runs. All of it can be made again."""
        default = platformdirs.user_cache_path("kernelbench-mcp")
        cache = (self.home.expanduser() / "cache" if self.home else default).resolve()
        try:
            for name in ("extensions", "sources"):
                (cache / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RequestError(
                f"Cannot create {cache}: {error.strerror}. Set KERNELBENCH_HOME to a folder that "
                "you can write to."
            ) from None
        return cache
