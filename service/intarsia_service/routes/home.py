"""The page at `/`."""

from __future__ import annotations

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_store.jobs import JobQuery

router = Router(include_in_schema=False)

_TEMPLATES = Environment(loader=PackageLoader("intarsia_service"), autoescape=True, undefined=StrictUndefined)
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


@router.get("/")
@needs(Role.READ)
def show_recent_jobs(service: Service) -> HTMLResponse:
    jobs = service.store.jobs.find(JobQuery(limit=50)).items
    page = _TEMPLATES.get_template("home.html").render(jobs=jobs, workers=service.store.workers.live(service.pool))
    return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})
