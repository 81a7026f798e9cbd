"""Where the database, the broker and the blobs are. Whatever has no URL lives under `INTARSIA_HOME`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL

from intarsia.errors import BadInputError
from intarsia.paths import create_home, home


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str
    broker_url: str
    blob_url: str

    @classmethod
    def embedded(cls, folder: Path) -> Settings:
        return cls(
            home=folder,
            database_url=_sqlite_url(folder / "intarsia.sqlite"),
            broker_url=_sqlite_url(folder / "broker.sqlite"),
            blob_url=(folder / "blobs").as_uri(),
        )

    @classmethod
    def from_environment(cls) -> Settings:
        default = cls.embedded(home())
        return cls(
            home=default.home,
            database_url=os.environ.get("INTARSIA_DATABASE_URL") or default.database_url,
            broker_url=os.environ.get("INTARSIA_BROKER_URL") or default.broker_url,
            blob_url=os.environ.get("INTARSIA_BLOB_URL") or default.blob_url,
        )

    def as_environment(self) -> dict[str, str]:
        return {
            "INTARSIA_HOME": str(self.home),
            "INTARSIA_DATABASE_URL": self.database_url,
            "INTARSIA_BROKER_URL": self.broker_url,
            "INTARSIA_BLOB_URL": self.blob_url,
        }

    def create_home_if_used(self) -> None:
        """A process that only talks to servers may run without a writable home."""
        default = Settings.embedded(self.home)
        if (
            self.database_url == default.database_url
            or self.broker_url == default.broker_url
            or self.blob_url == default.blob_url
        ):
            create_home(self.home)


def positive_setting(name: str, default: int) -> int:
    setting = os.environ.get(name) or str(default)
    if not setting.isdecimal() or not int(setting):
        raise BadInputError(f"{name} is {setting!r}; set it to a positive whole number")
    return int(setting)


def _sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()
