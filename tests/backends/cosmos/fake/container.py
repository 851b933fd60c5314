"""A container: items, transactional batches, queries and time to live."""

import itertools
import json
import os
import re
from base64 import b64encode
from uuid import uuid4

from .partitions import PartitionMap, effective_key
from .replies import Refusal, Reply, encode, require
from .sql import Select

MAX_ITEM_BYTES = 2_000_000  # the smaller reading of "2 MB"
MAX_PAGE_BYTES = 4_000_000
MAX_OPERATIONS = 100
MAX_KEY_BYTES = 2048
MAX_NESTING = 128

_ID = re.compile(r"[^/\\?#]+")
_numbers = itertools.count()


def _depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, inner), default=0) if isinstance(value, dict | list) else 0


def _valid_ttl(ttl):
    return type(ttl) is int and (ttl == -1 or 1 <= ttl < 2**31)


class Container:
    def __init__(self, account, link, definition):
        key = definition["partitionKey"]
        hierarchical = key.get("kind") == "MultiHash" and key.get("version") == 2
        require(len(key["paths"]) <= (3 if hierarchical else 1), "too many key paths")
        require(_valid_ttl(definition.get("defaultTtl", -1)), "invalid defaultTtl")
        everything = {"indexingMode": "consistent", "includedPaths": [{"path": "/*"}]}
        rid = b64encode(os.urandom(8), b"+-").decode()
        self.properties = {"indexingPolicy": everything, **definition, "_rid": rid}
        self.properties["_self"] = f"dbs/AAAAAA==/colls/{rid}/"
        self.account, self.link, self.map = account, link, PartitionMap()
        self._key_fields = [path.removeprefix("/") for path in key["paths"]]

    def items(self):
        """Every item that has not expired."""
        return [item for each in self.map.partitions for item in self._live_in(each.keys.values())]

    def split(self):
        for partition in list(self.map.partitions):
            self.map.split(partition)

    def lag(self):
        """From now on, serve reads from replicas that get no further writes."""
        for partition in self.map.partitions:
            partition.replica = partition.lsn, dict(partition.keys)

    def _live_in(self, logical_partitions):
        return (item for items in logical_partitions for item in items.values() if self._live(item))

    def _live(self, item):
        default = self.properties.get("defaultTtl")
        ttl = -1 if default is None else item.get("ttl", default)
        return ttl == -1 or self.account.now() < item["_ts"] + ttl

    def _key(self, request):
        values = json.loads(request.headers.get("x-ms-documentdb-partitionkey", "[]"))
        require(len(values) == len(self._key_fields), "the whole partition key is needed")
        most = MAX_KEY_BYTES if self.properties["partitionKey"].get("version") == 2 else 101
        require(sum(len(value.encode()) for value in values) <= most, "the key is too long")
        return values, effective_key(values)

    def _stamped(self, reply, partition, lsn):
        reply.headers |= {
            "x-ms-session-token": f"{partition.id}:-1#{lsn}",
            "x-ms-documentdb-partitionkeyrangeid": partition.id,
            "x-ms-alt-content-path": self.link,
        }
        return reply

    def read(self, request, id):
        _, key = self._key(request)
        partition = self.map.holding(key)
        lsn, keys = partition.visible(request.session_token)
        reply = self._try({"operationType": "Read", "id": id}, keys.get(key, {}), ())
        if reply.status == 200 and reply.body["_etag"] == request.headers.get("if-none-match"):
            reply.status, reply.body = 304, None
        return self._stamped(reply, partition, lsn)

    def write(self, request, kind, id=None):
        operation = {"operationType": kind, "id": id, "resourceBody": request.body}
        operation["ifMatch"] = request.headers.get("if-match")
        (reply,), partition = self._transact(request, [operation])
        if request.minimal and reply.status < 400:
            reply.body = None
        return self._stamped(reply, partition, partition.lsn)

    def batch(self, request):
        require(0 < len(request.body) <= MAX_OPERATIONS, "a batch takes 1 to 100 operations")
        require(request.headers.get("x-ms-cosmos-batch-atomic") == "True", "not transactional")
        replies, partition = self._transact(request, request.body)
        if failed := replies[-1].status >= 400:
            results = [{"statusCode": 424} for _ in request.body]
            results[len(replies) - 1]["statusCode"] = replies[-1].status
        else:
            results = [
                {"statusCode": reply.status}
                | ({"eTag": reply.body["_etag"], "resourceBody": reply.body} if reply.body else {})
                for reply in replies
            ]
            require(len(encode(results)) <= MAX_PAGE_BYTES, "the response is too large", 413)
        return self._stamped(Reply(207 if failed else 200, results), partition, partition.lsn)

    def _transact(self, request, operations):
        """Apply all the operations on the primary, or none. The replies end at a failure."""
        values, key = self._key(request)
        partition = self.map.holding(key)
        items, replies = dict(partition.keys.get(key, {})), []
        for operation in operations:
            replies.append(self._try(operation, items, values))
            if replies[-1].status >= 400:
                return replies, partition
        if any(operation["operationType"] != "Read" for operation in operations):
            partition.lsn += 1
            partition.keys[key] = items
            if not items:
                del partition.keys[key]
            if len(partition.keys) > self.account.keys_per_partition and not partition.replica:
                self.map.split(partition)
        return replies, self.map.holding(key)

    def _try(self, operation, items, key_values):
        try:
            return self._apply(operation, items, key_values)
        except Refusal as refusal:
            return refusal.reply

    def _apply(self, operation, items, key_values):
        kind, body = operation["operationType"], operation.get("resourceBody")
        require(kind in ("Read", "Create", "Upsert", "Replace", "Delete"), f"unsupported: {kind}")
        id = operation.get("id") or body.get("id")
        old = items[id] if id in items and self._live(items[id]) else None
        require(old or kind in ("Create", "Upsert"), "no such item", 404)
        require(not old or kind != "Create", "the item exists", 409)
        if kind == "Read":  # which checks no ETag, so it cannot guard a batch
            return Reply(200, old, {"etag": old["_etag"]})
        require(not old or operation.get("ifMatch") in (None, old["_etag"]), "stale ETag", 412)
        if kind == "Delete":
            del items[id]
            return Reply(204)
        self._check(body, id, key_values)
        rid = old["_rid"] if old else f"{next(_numbers):024}"
        items[id] = new = body | {
            "_rid": rid,
            "_self": f"{self.properties['_self']}docs/{rid}/",
            "_etag": f'"{uuid4()}"',
            "_attachments": "attachments/",
            "_ts": int(self.account.now()),
        }
        return Reply(200 if old else 201, new, {"etag": new["_etag"]})

    def _check(self, item, id, key_values):
        require(item.get("id") == id and _ID.fullmatch(id), "invalid id")
        require(len(id.encode()) <= 1023, "the id is too long")
        require([item.get(name) for name in self._key_fields] == key_values, "another key")
        require(_valid_ttl(item.get("ttl", -1)), "invalid ttl")
        require(_depth(item) <= MAX_NESTING, "nested too deeply")
        require(len(encode(item)) <= MAX_ITEM_BYTES, "the item is too large", 413)

    def query(self, request):
        """Answer from one physical partition, as the service does when a request names one."""
        select, headers = Select(request.body), request.headers
        # The service would scan instead, at a cost that grows with the data.
        require(all(map(self._indexed, select.searched)), "a searched path is not indexed")
        if "x-ms-documentdb-partitionkey" in headers:
            _, low = self._key(request)
            partition, high = self.map.holding(low), low + "FF"
        else:
            require("x-ms-documentdb-partitionkeyrangeid" in headers, "no partition is named")
            partition = self.map.named(headers["x-ms-documentdb-partitionkeyrangeid"])
            low, high = headers.get("x-ms-start-epk", ""), headers.get("x-ms-end-epk", "FF")
        lsn, keys = partition.visible(request.session_token)
        items = self._live_in(items for key, items in keys.items() if low <= key < high)
        found = select.run(sorted(items, key=lambda item: item["_rid"]))
        return self._stamped(self._page(select, found, headers), partition, lsn)

    def _page(self, select, found, headers):
        if token := headers.get("x-ms-continuation"):
            require(token.startswith("+RID:"), "invalid continuation token")
            rid, rids = (
                token.removeprefix("+RID:").partition("#")[0],
                [item["_rid"] for item in found],
            )
            found = found[rids.index(rid) if select.order else sum(each < rid for each in rids) :]
        wanted = int(headers.get("x-ms-max-item-count", 100))
        rows, size = [], 0
        for item in found:
            size += len(encode(row := select.project(item)))
            if len(rows) in (wanted, self.account.page_items) or size > MAX_PAGE_BYTES:
                most = int(headers.get("x-ms-documentdb-responsecontinuationtokenlimitinkb", 0))
                token = f"+RID:{item['_rid']}#FPC:".ljust(
                    (most or self.account.token_kb) * 1024, "A"
                )
                return Reply(200, {"Documents": rows}, {"x-ms-continuation": token})
            rows.append(row)
        return Reply(200, {"Documents": rows})

    def _indexed(self, name):
        policy = self.properties["indexingPolicy"]
        included, excluded = (
            {each["path"] for each in policy.get(paths, ())}
            for paths in ("includedPaths", "excludedPaths")
        )
        by_default = "/*" in included and f"/{name}/?" not in excluded
        return name in ("id", "_ts") or f"/{name}/?" in included or by_default
