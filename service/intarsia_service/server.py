"""Runs the application and the sweep in background threads, so that the caller keeps the signals."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager

import uvicorn

from intarsia.errors import IntarsiaError
from intarsia_service.app import create_app
from intarsia_service.gate import Gate
from intarsia_service.listener import on_loopback
from intarsia_service.offload import Offload
from intarsia_service.peer_account import PeerAwareProtocol
from intarsia_service.state import ServiceState
from intarsia_store.costs.cache import CostCache
from intarsia_store.periodic import periodically
from intarsia_store.queue.lease import sweep_seconds
from intarsia_store.queue.sweep import sweep
from intarsia_store.scratch import scratch_folder
from intarsia_store.store import Store

_DRAIN_SECONDS = 10


@contextmanager
def serving(
    store: Store,
    pool: str,
    listener: socket.socket,
    allowed_hosts: Collection[str] = (),
    *,
    require_token: bool = False,
    out_of_space: threading.Event | None = None,
    before_listening: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """On loopback, this account and root need no token. On any other address, everyone does."""
    with (
        scratch_folder(store.settings.home) as scratch,
        closing(Offload()) as offload,
        closing(CostCache(store.database, store.settings.broker_url)) as cost_cache,
    ):
        require_token = require_token or not on_loopback(listener)
        gate = Gate(store.tokens, require_token)
        state = ServiceState(store, pool, scratch, offload, gate, cost_cache, out_of_space or threading.Event())
        # On another address, and with no names given, we cannot know what clients call us.
        app = create_app(state, allowed_hosts if allowed_hosts or on_loopback(listener) else None)
        config = uvicorn.Config(
            app,
            http="httptools" if require_token else PeerAwareProtocol,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        before_listening()
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            while not server.started:
                thread.join(0.01)
                if not thread.is_alive():
                    raise IntarsiaError("the HTTP server failed to start; its log is above")
            with periodically(lambda: sweep(store.database, store.broker, pool), sweep_seconds()):
                yield
        finally:
            state.stopping.set()
            server.should_exit = True
            thread.join()
