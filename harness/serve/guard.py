"""Turns requests away before anything reads them: a foreign web page's, those without the key, and excess."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harness.serve.settings import ServeConfig


def error_body(status: int, message: str) -> dict[str, object]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def refusal(status: int, message: str) -> JSONResponse:
    text = message.encode(errors="replace").decode()
    return JSONResponse(error_body(status, text), status, {"Retry-After": "1"} if status == 429 else None)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


class Guard:
    def __init__(self, app: ASGIApp, config: ServeConfig, key: str) -> None:
        self._app, self._config, self._key = app, config, key
        self._open = 0

    def _refuse(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        # This server has no pages, so any page that calls it is foreign. `none` is an address that the user typed.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            return refusal(403, "Requests from web pages are not served.")
        if self._key:
            if not hmac.compare_digest(
                headers.get("authorization", "").encode("latin-1"), f"Bearer {self._key}".encode()
            ):
                return refusal(401, "The API key is missing or wrong.")
        elif not is_loopback(_host_name(headers.get("host", ""))):  # a page's own name, pointed at this machine
            return refusal(403, "Without an API key, the server answers only to localhost.")
        if scope["method"] == "POST" and headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
            return refusal(415, f"The body must be sent as {_JSON}.")
        if int(headers.get("content-length", 0)) > self._config.max_body_bytes:
            return self._too_large()
        if self._open >= self._config.max_requests and scope["path"] != "/v1/stats":
            return refusal(429, f"The server already has its limit of {self._config.max_requests} open requests.")
        return None

    def _too_large(self) -> JSONResponse:
        return refusal(413, f"The body is larger than the limit of {self._config.max_body_bytes} bytes.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        if refused := self._refuse(scope):
            await refused(scope, receive, send)
            return
        self._open += 1
        try:
            body, more = bytearray(), True
            while more:  # counted as it comes, since a chunked body states no length
                message = await receive()
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > self._config.max_body_bytes:
                    await self._too_large()(scope, receive, send)
                    return
            unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            if message["type"] == "http.request":
                await self._app(scope, replay, send)
        finally:
            self._open -= 1


_JSON = "application/json"
