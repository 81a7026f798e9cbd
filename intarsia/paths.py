"""Where state lives on this machine."""

import os
from pathlib import Path


def home() -> Path:
    """The folder for all embedded state: `INTARSIA_HOME`, or `~/.intarsia`."""
    return Path(os.environ.get("INTARSIA_HOME") or "~/.intarsia").expanduser().resolve()
