"""Runs commands as other accounts of this host. Only root can, so such tests are marked `root`."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.store.waiting import PATIENCE_SECONDS
from tests.support.programs import program

ALICE, BOB = 61001, 61002  # the kernel needs no names for them


def as_account(uid):
    """What goes before a command."""
    return [program("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def python_as(uid):
    """It may read any file, since the interpreter and the checkout may lie in root's own folder."""
    return [*as_account(uid), "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", sys.executable]


def run(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)


@contextmanager
def public_folder():
    """Like /tmp. Other accounts cannot enter pytest's own temporary folders."""
    with tempfile.TemporaryDirectory(prefix="intarsia-accounts-") as folder:
        Path(folder).chmod(0o1777)
        yield Path(folder)
