"""Builds the application."""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import Any

from fastapi import FastAPI

from intarsia.api.common import ProblemDocument
from intarsia_service import routes
from intarsia_service.access import SECURITY_SCHEMES
from intarsia_service.bodies import SCHEMA_REFERENCE
from intarsia_service.guard import SameSiteOnly
from intarsia_service.metrics import RequestMetrics
from intarsia_service.problems import MEDIA_TYPE, answer_errors_with_problems
from intarsia_service.state import ServiceState

_PROBLEM = {
    "description": "A problem document",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}},
}


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        # FastAPI lists a model among the components only if it parses or writes that model itself.
        document = super().openapi()
        components = document["components"]
        described = [ProblemDocument.model_json_schema(ref_template=SCHEMA_REFERENCE)]
        components["schemas"]["ProblemDocument"] = described[0]
        for operation in (operation for path in document["paths"].values() for operation in path.values()):
            described += [body["schema"] for body in operation.get("requestBody", {}).get("content", {}).values()]
        for schema in described:
            components["schemas"] = schema.pop("$defs", {}) | components["schemas"]
        components["securitySchemes"] = SECURITY_SCHEMES
        return document


def create_app(state: ServiceState, allowed_hosts: Collection[str] | None = ()) -> FastAPI:
    """`allowed_hosts` are the `Host` names accepted beside loopback's. None accepts any."""
    app = _Api(
        title="Intarsia",
        summary="Finds the fastest way to run a tensor graph by measuring. Times are in microseconds.",
        version=version("intarsia"),
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own reference pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = state
    app.add_middleware(SameSiteOnly, allowed_hosts=allowed_hosts)
    answer_errors_with_problems(app)
    app.add_middleware(RequestMetrics)
    for module in iter_modules(routes.__path__):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router)
    return app
