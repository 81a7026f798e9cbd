"""Reads JSON and YAML documents into frozen models, with errors that give the path of the field at fault."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from intarsia.errors import BadInputError
from intarsia.rules.names import unknown_name

MAX_NESTING = 64
_TAGGED_FIELDS = ("rule", "sub")
_TAGGED_LISTS = ("subs", "combiners")
_ERRORS_SHOWN = 5


class DocumentFieldError(ValueError):
    """A fault that a model's validator found, at `path` below that model."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class StrictDocument(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known and key not in cls.model_fields:
                    raise DocumentFieldError(unknown_name("field", key, known), str(key))
        return data

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        """Defaults are left out, so a spec prints as one would write it."""
        return ((name, value) for name, value in self if value != type(self).model_fields[name].default)


Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Reads `1e-5` as a number, as JSON and YAML 1.2 do. PyYAML follows YAML 1.1, where it is a string."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _unique([(key.value, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)])
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would keep the last of a repeated key, and silently drop a rule or a test."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice in one object; keep one")
        found[key] = value
    return found


def _load_yaml(text: str, name: str) -> Any:
    # Editors leave tabs on blank lines and at line ends. YAML allows them, but PyYAML does not.
    stream = io.StringIO("\n".join(line.rstrip(" \t\r") for line in text.split("\n")))
    stream.name = name  # for error messages
    try:
        return yaml.load(stream, _Loader)
    except yaml.scanner.ScannerError as error:
        if error.context == "while scanning an alias":
            raise ValueError(f"{error}\nPut quotes around a pattern that starts with *.") from error
        raise


def read_document(path: Path) -> Any:
    """JSON if the name ends in `.json`, otherwise YAML. Either may have a byte-order mark."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
        if path.suffix.lower() == ".json":
            return json.loads(text, object_pairs_hook=_unique)
        return _load_yaml(text, path.name)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise BadInputError(f"cannot parse {path}: {error}") from error


def check_size(data: Any, what: str, max_values: int) -> None:
    """YAML aliases let a short file stand for a huge or endless tree."""
    level, count = [data], 0
    for _ in range(MAX_NESTING):
        below: list[Any] = []
        for value in level:
            if isinstance(value, Mapping | list | tuple):
                below.extend(value.values() if isinstance(value, Mapping) else value)
            if count + len(below) > max_values:
                raise BadInputError(f"bad {what}: it holds more than {max_values:,} values")
        if not below:
            return
        level, count = below, count + len(below)
    raise BadInputError(f"bad {what}: it is nested more than {MAX_NESTING} levels deep")


def parse_document(model: type[Model], data: Any, what: str) -> Model:
    if not isinstance(data, Mapping):
        required = " and ".join(repr(name) for name, field in model.model_fields.items() if field.is_required())
        raise BadInputError(f"bad {what}: expected an object with {required}")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = [_explain(details) for details in error.errors()[:_ERRORS_SHOWN]]
        raise BadInputError(f"bad {what}: " + "\n".join(faults)) from error


def _explain(details: ErrorDetails) -> str:
    path, context, message = _without_tags(details["loc"]), details.get("ctx", {}), details["msg"]
    match details["type"]:
        case "value_error":
            message = str(context["error"])
            path += context["error"].path if isinstance(context["error"], DocumentFieldError) else ()
        case "union_tag_invalid":
            tag = context["discriminator"].strip("'")
            message = unknown_name(tag, context["tag"], re.findall(r"'(\w+)'", context["expected_tags"]))
            path.append(tag)
        case "union_tag_not_found":
            message = "Field required"
            path.append(context["discriminator"].strip("'"))
        case "literal_error":
            message = unknown_name("value", details["input"], re.findall(r"'(\w+)'", context["expected"]))
        case "tuple_type":
            message = "Input should be a list"
        case "model_type" | "model_attributes_type":
            message = "Input should be an object"
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    return f"{text}: {message}" if text else message


def _without_tags(location: tuple[int | str, ...]) -> list[int | str]:
    """Pydantic puts a union member's tag in the location, where the document has nothing."""
    path: list[int | str] = []
    parts = iter(location)
    for part in parts:
        if part in _TAGGED_FIELDS or (path and path[-1] in _TAGGED_LISTS):
            next(parts, None)
        path.append(part)
    return path
