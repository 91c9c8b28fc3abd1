"""An HTTP client that retries after rate limiting, server errors and broken connections."""

import json
import weakref
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import httpx2 as httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from stages.formats.values import parse_finite
from stages.ingest.settings import IngestSettings

MAX_RESPONSE_BYTES = 100_000_000

_TIMEOUT = httpx.Timeout(90, connect=15)
_MAX_RETRY_DELAY_S = 120.0
_MAX_CONSECUTIVE_FAILURES = 3  # After that many requests have exhausted their retries, a host counts as down.
_MAX_MESSAGE_LENGTH = 200

# Mapillary's error codes, which come with any HTTP status.
_TOO_MUCH_DATA_CODE = 1
_RATE_LIMIT_CODE = 4


class RequestError(ConnectionError):
    """A request failed. The message names the host but never the URL, which can contain a signature."""

    def __init__(self, message: str, status: int = 0, code: object = None) -> None:
        super().__init__(message)
        self.status = status  # The HTTP status, or 0 if there was no response.
        self.code = code  # The error code in the body of the response.


class TransientRequestError(RequestError):
    """The same request may succeed later."""

    retry_after_s = 0.0  # The delay that the server requests.


class ResponseTooLargeError(RequestError):
    """A search of a smaller box may succeed."""


class HttpClient:
    """A client for one API and the hosts of its images. `token` is sent only to `api_url`."""

    def __init__(self, api_url: str, settings: IngestSettings, token: str = "") -> None:
        self._api_url = api_url.rstrip("/")
        self._settings = settings
        self._token = token
        self._consecutive_failures: Counter[str] = Counter()  # By host.
        allowed_schemes = {"https", api_url.partition(":")[0]}

        def check_scheme(request: httpx.Request) -> None:
            if request.url.scheme not in allowed_schemes:
                raise RequestError("its URL is not an https URL")

        self._client = httpx.Client(
            headers={"User-Agent": f"swm/{version('swm')}"},
            timeout=_TIMEOUT,
            follow_redirects=True,  # httpx drops the token when a redirect leads to another host.
            event_hooks={"request": [check_scheme]},
        )
        weakref.finalize(self, self._client.close)

    def query_api(self, path: str, **query: object) -> dict[str, Any]:
        """Return the JSON object at `path` of the API. Values of `query` that are None are omitted."""
        parameters = {key: str(value) for key, value in query.items() if value is not None}
        url = f"{self._api_url}/{path}" + (f"?{httpx.QueryParams(parameters)}" if parameters else "")
        headers = {"Authorization": f"OAuth {self._token}"} if self._token else {}
        return self._send_with_retries(url, headers, _parse_json_object)

    def download_json(self, url: str) -> dict[str, Any]:
        """Return the JSON object at `url`, without sending the token."""
        return self._send_with_retries(url, {}, _parse_json_object)

    def download_bytes(self, url: str) -> bytes:
        """Return the body at `url`, without sending the token."""
        return self._send_with_retries(url, {}, bytes)

    def _send_with_retries[Body](
        self, url: str, headers: dict[str, str], parse: Callable[[bytes], Body]
    ) -> Body:
        try:
            host = httpx.URL(url).netloc.decode()
        except (httpx.InvalidURL, ValueError):
            raise RequestError("its URL is not valid") from None
        if self._consecutive_failures[host] >= _MAX_CONSECUTIVE_FAILURES:
            raise TransientRequestError(f"{host} has stopped responding")
        retrying = Retrying(
            retry=retry_if_exception_type(TransientRequestError),
            stop=stop_after_attempt(self._settings.retries + 1),
            wait=self._compute_retry_delay,
            reraise=True,
        )
        try:
            body = retrying(self._send_request, url, host, headers, parse)
        except TransientRequestError:
            self._consecutive_failures[host] += 1
            raise
        self._consecutive_failures[host] = 0
        return body

    def _send_request(
        self, url: str, host: str, headers: dict[str, str], parse: Callable[[bytes], Any]
    ) -> Any:
        try:
            with self._client.stream("GET", url, headers=headers) as response:
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise ResponseTooLargeError(
                            f"{host} sent more than the limit of {MAX_RESPONSE_BYTES // 10**6} MB"
                        )
            if not response.is_success:
                raise self._create_error(host, response, bytes(body))
            return parse(bytes(body))
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, RecursionError) as error:
            reason = self._sanitize_message(error)
            raise TransientRequestError(f"{host} sent no complete response ({reason})") from None

    def _create_error(self, host: str, response: httpx.Response, body: bytes) -> RequestError:
        try:
            details = json.loads(body)
            details = details.get("error") or details
            reason = details["message"]
            code = details.get("code")
        except (ValueError, LookupError, AttributeError):
            reason = response.reason_phrase
            code = None
        status = response.status_code
        message = f"{host} responded with {status} ({self._sanitize_message(reason)})"
        if code == _TOO_MUCH_DATA_CODE:
            return ResponseTooLargeError(message, status, code)
        if code != _RATE_LIMIT_CODE and status < 500 and status not in (408, 429):
            return RequestError(message, status, code)
        error = TransientRequestError(message, status, code)
        error.retry_after_s = parse_finite(response.headers.get("Retry-After"), 0) or 0.0
        return error

    def _compute_retry_delay(self, state: RetryCallState) -> float:
        retry_after_s = getattr(state.outcome and state.outcome.exception(), "retry_after_s", 0.0)
        backoff_s = self._settings.retry_wait_s * 2 ** (state.attempt_number - 1)
        return float(min(max(retry_after_s, backoff_s), _MAX_RETRY_DELAY_S))

    def _sanitize_message(self, message: object) -> str:
        """Make a server's `message` safe to print and store. Mapillary echoes a token that it rejects."""
        text = str(message).replace(self._token, "TOKEN") if self._token else str(message)
        return "".join(filter(str.isprintable, text))[:_MAX_MESSAGE_LENGTH]


def _parse_json_object(body: bytes) -> dict[str, Any]:
    value = json.loads(body)
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value
