"""A reverse proxy on loopback that serves the service under a prefix, and that can lose it."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

PREFIX = "/tools/intarsia"


class PrefixRelay(BaseHTTPRequestHandler):
    """While the server is `down` it answers 502. With `loses_a_post`, it does so once after passing one on."""

    def relay(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = httpx2.Response(502 if server.down else 404)
        if not server.down and self.path.startswith(f"{PREFIX}/"):
            path = self.path.removeprefix(PREFIX)
            answer = server.service.request(self.command, path, headers=dict(self.headers), content=body)
            server.service.cookies.clear()  # they are the browser's to keep
        if self.command == "POST" and server.loses_a_post:
            answer, server.loses_a_post = httpx2.Response(502), False
        with suppress(ConnectionError):  # a view that is left drops its requests
            self.send_response(answer.status_code)
            for name, value in answer.headers.multi_items():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

    do_DELETE = do_GET = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass


@contextmanager
def prefix_proxy(service_url):
    with (
        httpx2.Client(base_url=service_url, trust_env=False, timeout=120) as service,
        ThreadingHTTPServer(("127.0.0.1", 0), PrefixRelay) as server,
    ):
        server.socket.listen(64)  # a browser asks for many modules at once
        server.service, server.down, server.loses_a_post = service, False, False
        server.url = f"http://127.0.0.1:{server.server_port}{PREFIX}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
