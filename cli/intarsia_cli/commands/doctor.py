"""`intarsia doctor`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import typer

from intarsia.errors import IntarsiaError
from intarsia_cli.arguments import JsonOption
from intarsia_cli.terminal import console, errors_as_json, printable, table

if TYPE_CHECKING:
    from intarsia.api.workers import DeviceOffer
    from intarsia_store.settings import Settings


def doctor(as_json: JsonOption = False) -> None:
    """List this machine's devices and backends, with why any is unavailable, and check the store."""
    from intarsia_store.settings import Settings
    from intarsia_worker.bench import find_devices

    settings = Settings.from_environment()
    with errors_as_json(as_json):
        offers = find_devices()
    store_error = _store_error(settings)
    cuda_unavailable = offers[0].cuda_unavailable
    if as_json:
        devices = [offer.model_dump(mode="json", exclude={"cuda_unavailable"}) for offer in offers]
        facts = {"cuda_unavailable": cuda_unavailable, "home": str(settings.home), "store_error": store_error}
        print(json.dumps({"devices": devices, **facts}))
    else:
        for offer in offers:
            _print_device(offer)
        if cuda_unavailable:
            print(printable(f"CUDA is unavailable: {cuda_unavailable}"))
        print(printable(f"Home: {settings.home}"))
        print(printable(f"Database, broker and blobs: {store_error or 'ok'}"))
    if store_error:
        raise typer.Exit(1)


def _print_device(offer: DeviceOffer) -> None:
    device = offer.device
    place = f"cuda:{device.index}" if device.kind == "cuda" else f"cpu, {device.cores} usable cores"
    rows = table("Backend", "Version", "Status")
    for backend in offer.backends:
        status = f"unavailable: {backend.unavailable}" if backend.unavailable else "ok"
        rows.add_row(*map(printable, (backend.name, backend.version or "", status)))
    screen = console()
    screen.print(f"{device.model} ({place}, {device.isa}, fingerprint {device.fingerprint})", style="bold")
    screen.print(rows)
    screen.print()


def _store_error(settings: Settings) -> str | None:
    from intarsia_store.store import open_store

    try:
        with open_store(settings) as store:
            store.broker.ping()
            store.blobs.exists("0" * 64)
    except (IntarsiaError, OSError) as error:
        return str(error)
    return None
