"""The reference pages keep up with the code."""

import re

from typer.main import get_command

from intarsia.client.client import Client
from intarsia_cli.main import app
from tests.packaging.checkout import ROOT


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_each_command_has_a_section_with_its_flags_and_no_others():
    _, *parts = re.split(r"^## `intarsia (\w+)", (ROOT / "docs/cli.md").read_text(), flags=re.MULTILINE)
    sections, commands = dict(zip(parts[::2], parts[1::2], strict=True)), get_command(app).commands
    documented = {name: set(re.findall(r"--[a-z][a-z-]*", text)) for name, text in sections.items()}
    assert documented == {name: flags_of(command) for name, command in commands.items()}
    for name, command in commands.items():
        assert [each for each in getattr(command, "commands", ()) if f"`{name} {each}" not in sections[name]] == []


def test_each_method_of_the_client_is_listed():
    page = (ROOT / "docs/client.md").read_text()
    assert [name for name in vars(Client) if not name.startswith("_") and f"`{name}`" not in page] == []
