"""Where state lives on this machine."""

import errno
import os
import stat
from pathlib import Path

from intarsia.errors import IntarsiaError


def home() -> Path:
    """The folder for all embedded state: `INTARSIA_HOME`, or `~/.intarsia`."""
    return Path(os.environ.get("INTARSIA_HOME") or "~/.intarsia").expanduser().resolve()


def create_home(folder: Path) -> None:
    """A home holds the user's weights, so it is closed to other accounts, even if it already exists."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        found = folder.stat()
        # A folder such as /tmp, or a volume that belongs to another account, is not ours to close.
        if found.st_mode & 0o077 and found.st_uid == os.geteuid() and not found.st_mode & stat.S_ISVTX:
            folder.chmod(0o700)
    except OSError as error:
        raise IntarsiaError(
            f"cannot keep Intarsia's files in {folder}: {error.strerror}; set INTARSIA_HOME to a writable folder"
        ) from error
