"""The console's HTTP server. It listens on loopback only, and every request needs its token."""

import asyncio
import json
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError, validate_call
from tornado import httpserver, netutil, web

from analysis.report.rendering import render_template
from bitspeak_core.errors import BadInput, BitspeakError
from orchestrator.console.api import ConsoleApi

LOOPBACK_ADDRESS = "127.0.0.1"
# Any port is allowed, since an SSH tunnel may use a different one.
ALLOWED_HOSTS = (LOOPBACK_ADDRESS, "localhost", "[::1]")
MAX_BODY_BYTES = 2**16
TOKEN_BYTES = 24
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AuthenticatedHandler(web.RequestHandler):
    """Rejects a request that has a foreign Host or Origin header, or lacks the token."""

    def set_default_headers(self) -> None:
        for name, value in SECURITY_HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        expected_origin = f"http://{self.request.host}"
        origin = self.request.headers.get("Origin", expected_origin)
        token = self.get_query_argument("token", "")
        if self.request.host_name not in ALLOWED_HOSTS or origin != expected_origin:
            self.finish_with_error(
                HTTPStatus.FORBIDDEN,
                "the console accepts only same-origin requests, at 127.0.0.1 or localhost",
            )
        elif not secrets.compare_digest(token.encode(), self.settings["token"].encode()):
            self.finish_with_error(
                HTTPStatus.FORBIDDEN,
                "the token is missing or wrong. Open the complete URL that the command printed",
            )

    def finish_with_error(self, status: HTTPStatus, message: str) -> None:
        self.set_status(status)
        self.finish({"error": message})


class PageHandler(AuthenticatedHandler):
    """Serves the HTML page."""

    def get(self) -> None:
        self.finish(self.settings["page"])


class EndpointHandler(AuthenticatedHandler):
    """Calls a method of `ConsoleApi` in a thread, and responds with its result as JSON."""

    def initialize(self, endpoint: Callable[..., dict[str, Any]]) -> None:
        self._endpoint = endpoint

    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    async def call_endpoint(self, arguments: dict[str, Any]) -> None:
        try:
            result = await self.run_in_thread(lambda: self._endpoint(**arguments))
        except (ValidationError, BadInput) as error:
            self.finish_with_error(HTTPStatus.BAD_REQUEST, str(error))
        # OSError: a resume can delete files while they are read.
        # RuntimeError: no thread can start while the interpreter exits.
        except (BitspeakError, OSError, RuntimeError) as error:
            self.finish_with_error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        else:
            self.finish(result)


class QueryHandler(EndpointHandler):
    """A GET endpoint, whose arguments are in the query string."""

    async def get(self) -> None:
        names = self.request.query_arguments.keys() - {"token"}
        arguments = {name: self.get_query_argument(name, strip=False) for name in names}
        await self.call_endpoint(arguments)


class CommandHandler(EndpointHandler):
    """A POST endpoint, whose arguments are a JSON object in the body."""

    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        """Use a daemon thread: a stalled run can block it, and Ctrl-C must not wait for that."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return await asyncio.wrap_future(future)

    async def post(self) -> None:
        try:
            arguments = json.loads(self.request.body)
        except ValueError:
            arguments = None
        if isinstance(arguments, dict):
            await self.call_endpoint(arguments)
        else:
            self.finish_with_error(HTTPStatus.BAD_REQUEST, "the request body must be a JSON object")


def start_server(api: ConsoleApi, port: int) -> str:
    """Serve the console in a daemon thread until the program exits, and return the page's URL.

    Args:
        api: the endpoints of the run to show.
        port: the TCP port, or 0 for any free one.
    """
    try:
        (socket,) = netutil.bind_sockets(port, LOOPBACK_ADDRESS)
    except OSError as error:
        raise BadInput(f"cannot listen on port {port}: {error.strerror}. Choose another") from None
    routes: list[Any] = [
        ("/", PageHandler),
        ("/state", QueryHandler, {"endpoint": validate_call(api.get_state)}),
        ("/wire", QueryHandler, {"endpoint": validate_call(api.get_messages)}),
        ("/episodes", QueryHandler, {"endpoint": validate_call(api.get_episodes)}),
        ("/fault", CommandHandler, {"endpoint": validate_call(api.change_faults)}),
    ]
    token = secrets.token_urlsafe(TOKEN_BYTES)
    page = render_template("console.html")

    async def serve_forever() -> None:
        # Request logging is disabled, since each URL contains the token.
        app = web.Application(routes, token=token, page=page, log_function=lambda _: None)
        httpserver.HTTPServer(app, max_body_size=MAX_BODY_BYTES).add_socket(socket)
        await asyncio.Event().wait()

    thread = threading.Thread(
        target=asyncio.run, args=[serve_forever()], name="console", daemon=True
    )
    thread.start()
    _, bound_port = socket.getsockname()
    return f"http://{LOOPBACK_ADDRESS}:{bound_port}/?token={token}"
