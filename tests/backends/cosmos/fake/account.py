"""An account: authorisation, routing, injected faults and the record of traffic."""

import hmac
import threading
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from .container import Container
from .replies import Refusal, Reply, decode, encode, require

KEY = b64encode(b"a dummy key, with \xfb\xef\xbe and \xff\xff\xff in it").decode()
TOKEN = "a-dummy-token"
MAX_REQUEST_BYTES = 2_000_000

LOST_REQUEST, LOST_REPLY, TIMED_OUT_BUT_APPLIED = "lost request", "lost reply", "408 but applied"


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    data: bytes
    port: int
    """The client's, which tells its connections apart."""
    status: int = 0
    reply_bytes: int = 0

    @cached_property
    def body(self):
        return decode(self.data) if self.data else None

    @cached_property
    def segments(self):
        return [unquote(each) for each in self.path.split("/") if each]

    @property
    def kind(self):
        if "docs" not in self.segments[4:5]:
            return "metadata"
        if "x-ms-documentdb-isquery" in self.headers:
            return "query"
        if "x-ms-cosmos-is-batch-request" in self.headers:
            return "batch"
        return "read" if self.method == "GET" else "write"

    @property
    def writes(self):
        if self.kind == "batch":
            return any(operation["operationType"] != "Read" for operation in self.body)
        return self.kind == "write"

    @property
    def session_token(self):
        return self.headers.get("x-ms-session-token", "")

    @property
    def minimal(self):
        return self.headers.get("prefer") == "return=minimal"


class Account:
    """Tests may set any attribute."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.consistency = "Session"
        self.multiple_write_regions = False
        self.keys_per_partition = 10
        """A physical partition splits once it holds more partition keys than this."""
        self.page_items = 1000
        self.token_kb = 12
        """The length of a continuation token, unless the request limits it."""
        self.clock_offset = 0
        self.fault = None
        """Sees each request, and returns None, a status, a `Refusal` or a kind of loss."""
        self.traffic = None
        """A list, to which each request for items is added."""
        self.connections = set()
        """Those that are open."""
        self.databases, self.containers = set(), {}
        self.lock = threading.RLock()

    def now(self):
        return time.time() + self.clock_offset

    def fail(self, *faults, when=lambda request: request.writes):
        """Meet the next requests that satisfy `when` with these faults. Returns those to come."""
        waiting = list(faults)
        self.fault = lambda request: waiting.pop(0) if waiting and when(request) else None
        return waiting

    def answer(self, request):
        """Return the reply and its body, or None to hang up."""
        fault = self.fault and self.fault(request)
        if fault == LOST_REQUEST:
            return None
        if isinstance(fault, int):
            fault = Refusal(fault, "injected")
            fault.reply.headers["x-ms-retry-after-ms"] = 1
        reply = fault.reply if isinstance(fault, Refusal) else self._serve(request)
        if fault == TIMED_OUT_BUT_APPLIED:
            reply = Refusal(408, "injected").reply
        body = b"" if reply.body is None else encode(reply.body)
        request.status, request.reply_bytes = reply.status, len(body)
        if self.traffic is not None and request.kind != "metadata":
            self.traffic.append(request)
        return None if fault == LOST_REPLY else (reply, body)

    def _serve(self, request):
        try:
            require(len(request.data) <= MAX_REQUEST_BYTES, "the request is too large", 413)
            self._authorise(request)
            with self.lock:
                return self._route(request)
        except Refusal as refusal:
            return refusal.reply

    def _authorise(self, request):
        given, segments = unquote(request.headers.get("authorization", "")), request.segments
        if given == f"type=aad&ver=1.0&sig={TOKEN}":
            if request.kind == "metadata" and request.method != "GET":
                raise Refusal(403, "a data-plane identity cannot do that", 5300)
            return
        is_feed = len(segments) % 2
        kind = segments[-1 if is_feed else -2] if segments else ""
        link = "/".join(segments[:-1] if is_feed else segments)
        date = request.headers.get("x-ms-date", "").lower()
        signed = f"{request.method.lower()}\n{kind}\n{link}\n{date}\n\n".encode()
        signature = b64encode(hmac.digest(b64decode(KEY), signed, "sha256")).decode()
        require(given == f"type=master&ver=1.0&sig={signature}", "wrong signature", 401)

    def _route(self, request):
        match request.method, *request.segments:
            case ("GET",):
                return Reply(200, self._description())
            case "POST", "dbs":
                require(request.body["id"] not in self.databases, "the database exists", 409)
                self.databases.add(request.body["id"])
                return Reply(201, request.body)
            case "GET", "dbs", database:
                require(database in self.databases, "no such database", 404)
                return Reply(200, {"id": database})
            case "POST", "dbs", database, "colls":
                return Reply(201, self.create(database, request.body).properties)
            case _, "dbs", database, "colls", name, *rest:
                if (database, name) not in self.containers:
                    raise Refusal(404, "no such container", 1003 if rest else None)
                return self._route_within(self.containers[database, name], request, rest)
        raise Refusal(400, "unsupported request")

    def _route_within(self, container, request, rest):
        match request.method, *rest:
            case ("GET",):
                return Reply(200, container.properties)
            case ("DELETE",):
                del self.containers[request.segments[1], request.segments[3]]
                return Reply(204)
            case "GET", "pkranges":
                return container.map.feed(request.headers.get("if-none-match"))
            case "POST", "docs" if request.kind == "query":
                return container.query(request)
            case "POST", "docs" if request.kind == "batch":
                return container.batch(request)
            case "POST", "docs":
                upsert = "x-ms-documentdb-is-upsert" in request.headers
                return container.write(request, "Upsert" if upsert else "Create")
            case "GET", "docs", id:
                return container.read(request, id)
            case "PUT", "docs", id:
                return container.write(request, "Replace", id)
            case "DELETE", "docs", id:
                return container.write(request, "Delete", id)
        raise Refusal(400, "unsupported request")

    def create(self, database, definition):
        name = database, definition["id"]
        require(database in self.databases, "no such database", 404)
        require(name not in self.containers, "the container exists", 409)
        self.containers[name] = Container(self, "dbs/{}/colls/{}".format(*name), definition)
        return self.containers[name]

    def _description(self):
        regions = [{"name": "Loopback", "databaseAccountEndpoint": self.endpoint}]
        regions += [regions[0] | {"name": "Loopback 2"}] * self.multiple_write_regions
        return {
            "id": "fake",
            "writableLocations": regions,
            "readableLocations": regions,
            "enableMultipleWriteLocations": self.multiple_write_regions,
            "userConsistencyPolicy": {"defaultConsistencyLevel": self.consistency},
        }
