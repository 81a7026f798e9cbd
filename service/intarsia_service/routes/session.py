"""Signs a browser in. Its token then travels in a cookie, which plain links to downloads carry too."""

from __future__ import annotations

from typing import Annotated

from fastapi import Body, HTTPException, Request, Response

from intarsia_service.access import TOKEN_COOKIE, Router, public
from intarsia_service.state import Service

router = Router(prefix="/session", include_in_schema=False)


@router.post("", status_code=204, max_body_size=4096)
@public
async def sign_in(
    token: Annotated[str, Body(embed=True)], request: Request, response: Response, service: Service
) -> None:
    if await service.gate.find_token(token) is None:
        raise HTTPException(401, "that token is unknown or revoked; check that it was copied whole")
    response.set_cookie(TOKEN_COOKIE, token, httponly=True, samesite="strict", secure=request.url.scheme == "https")


@router.delete("", status_code=204)
@public
async def sign_out(response: Response) -> None:
    response.delete_cookie(TOKEN_COOKIE)
