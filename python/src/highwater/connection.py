"""Sends requests to a coordinator.

It uses `http.client`, which knows no proxies and follows no redirects, so the token goes to one address only.
"""

import http.client
import json
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from highwater.errors import HighwaterError, Refused, Unreachable

Query = Mapping[str, str | int | None]

LONGEST_WAIT_S = 30.0
"""The longest that one request asks the coordinator to wait."""

_CONNECT_TIMEOUT_S = 5.0
_READ_TIMEOUT_S = 120.0
_CHUNK_BYTES = 1 << 16
# A coordinator that is starting or stopping answers with one of these, and so does a gateway in front of it.
_NOT_READY = (429, 502, 503, 504)


class Connection:
    """A coordinator's address and token. Each request has its own socket, so threads may share it."""

    def __init__(self, address: Mapping[str, Any]) -> None:
        """Takes the JSON of `highwater address`, which has already refused an address that is not safe."""
        self.url: str = address["url"]
        self.is_local: bool = address["local"]
        self._parts = urlsplit(self.url)
        self._token = _read_token(address["token_file"])
        self._tls = _trusting(address["ca_file"]) if self._parts.scheme == "https" else None

    def json(self, method: str, path: Sequence[str], query: Query | None = None, body: object = None) -> Any:
        with self._response(method, path, query, body, _READ_TIMEOUT_S) as response:
            text = response.read()
        try:
            return json.loads(text)
        except ValueError as error:
            raise Unreachable(f"{self.url} did not answer as a coordinator does: {error}") from error

    def chunks(self, path: Sequence[str], query: Query | None = None, *, patient: bool = False) -> Iterator[bytes]:
        """Yields a body as it arrives. If `patient`, the body may be silent for any length of time."""
        with self._response("GET", path, query, None, None if patient else _READ_TIMEOUT_S) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk

    @contextmanager
    def _response(
        self, method: str, path: Sequence[str], query: Query | None, body: object, timeout_s: float | None
    ) -> Iterator[http.client.HTTPResponse]:
        route = "/".join([self._parts.path.rstrip("/"), "api/v1", *(quote(part, safe="") for part in path)])
        if pairs := {name: value for name, value in (query or {}).items() if value is not None}:
            route += "?" + urlencode(pairs)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body).encode()
        try:
            with closing(self._unconnected()) as link:
                link.connect()
                link.sock.settimeout(timeout_s)
                link.request(method, route, content, headers)
                with link.getresponse() as response:
                    if response.status >= 300:
                        raise self._problem(response)
                    yield response
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"the certificate of {self.url} is not trusted: {error.verify_message}. "
                "Put the coordinator's ca.crt beside the token's file, or name it in HIGHWATER_CA_FILE"
            ) from error
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(f"cannot reach the coordinator at {self.url}: {error}") from error

    def _unconnected(self) -> http.client.HTTPConnection:
        host = self._parts.netloc.rpartition("@")[2]
        if self._tls is None:
            return http.client.HTTPConnection(host, timeout=_CONNECT_TIMEOUT_S)
        return http.client.HTTPSConnection(host, timeout=_CONNECT_TIMEOUT_S, context=self._tls)

    def _problem(self, response: http.client.HTTPResponse) -> HighwaterError:
        if response.status < 400:
            return Refused(
                f"{self.url} redirects to {response.getheader('Location')}, and the token is not sent on. "
                "Give the coordinator's own URL",
                response.status,
            )
        try:
            detail = str(json.loads(response.read(_CHUNK_BYTES))["detail"])
        except (ValueError, KeyError, TypeError):
            detail = f"{self.url} answered {response.status} {response.reason}"
        return Unreachable(detail) if response.status in _NOT_READY else Refused(detail, response.status)


def duration(seconds: float) -> str:
    """Writes a wait as a query's parameter."""
    return f"{max(0, round(seconds * 1000))}ms"


def _read_token(file: str | None) -> str:
    try:
        text = Path(file).read_text("utf-8-sig", "replace") if file else os.environ.get("HIGHWATER_TOKEN", "")
    except OSError as error:
        raise Refused(f"cannot read {file}: {error.strerror}") from error
    token = text.strip()
    # http.client would put a malformed token into its own error message.
    if not token or not all("!" <= character <= "~" for character in token):
        raise Refused(f"{file or 'HIGHWATER_TOKEN'} does not hold a token, which is one word on one line")
    return token


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Refused(f"cannot read certificates from {ca_file}: {error}") from error
    # From Python 3.13 the default also demands extensions that the `highwater` program does without.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
