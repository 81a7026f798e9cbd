import re
import tomllib
from pathlib import Path

from typer.main import get_command

from intarsia_cli.main import app

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_SOURCES = {source for line in re.findall("^COPY (.+)", DOCKERFILE, re.MULTILINE) for source in line.split()[:-1]}


def parse_command(arguments):
    """Raises unless the command line would take the arguments."""
    command, arguments = get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context("intarsia", arguments)
