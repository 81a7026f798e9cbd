"""JSON bodies, read within limits. A route that must be quick, or whose body is large, validates its own."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json

from intarsia.api.common import InvalidField
from intarsia.errors import BadInputError
from intarsia.limits import MAX_JSON_VALUES

Model = TypeVar("Model", bound=BaseModel)

SCHEMA_REFERENCE = "#/components/schemas/{model}"
RAW_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

_FIELDS_REPORTED = 20
_UNION_MEMBER = re.compile(r"constrained-\w+|str|(list|dict)\[.*\]")  # pydantic puts these among the fields' names


class BadFieldsError(BadInputError):
    def __init__(self, fields: Sequence[InvalidField]) -> None:
        super().__init__(fields)
        self.fields = fields

    def __str__(self) -> str:
        return "; ".join(f"{each.field}: {each.message}" for each in self.fields)


def bad_fields(errors: Iterable[Mapping[str, Any]]) -> BadFieldsError:
    """Each location starts with the part of the request: body, query, path or header."""
    messages: dict[str, str] = {}
    for error in islice(errors, _FIELDS_REPORTED):
        path = [str(step) for step in error["loc"][1:] if not _UNION_MEMBER.fullmatch(str(step))]
        messages.setdefault(".".join(path) or error["loc"][0], error["msg"])
    return BadFieldsError([InvalidField(field=field, message=message) for field, message in messages.items()])


def limit_values(chunks: Iterable[bytes], limit: int) -> None:
    """Parsed, "[[],[],..." takes thirty times its own size. Punctuation inside strings counts too."""
    counts = accumulate(chunk.count(mark) for chunk in chunks for mark in b",[{")
    if any(count > limit for count in counts):
        raise BadInputError(f"body: it has over {limit:,} JSON values; split the request")


def parse_json(body: bytes, max_values: int = MAX_JSON_VALUES) -> Any:
    if len(body) > max_values:
        limit_values([body], max_values)
    try:
        return from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise BadInputError(f"body: {error}; send JSON in UTF-8, nested at most 200 deep") from None


def validated(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)
        raise bad_fields({**each, "loc": ("body", *each["loc"])} for each in errors) from None


def json_content(annotation: Any) -> dict[str, Any]:
    """Describes a body that FastAPI does not see. The application moves its `$defs` among the components."""
    return {"application/json": {"schema": TypeAdapter(annotation).json_schema(ref_template=SCHEMA_REFERENCE)}}


def request_body(content: Mapping[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}
