"""The item store's primitives, on conditional puts, and conditional deletes where they exist."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import groupby, islice

from botocore.exceptions import ClientError

from historystore import (
    ConfigurationError,
    Finding,
    HistoryStoreError,
    InvalidInputError,
    Key,
)
from historystore.documents import DocumentDriver, HeadItem, Limits
from historystore.driver import Batch, StoredHead

from . import checks, failures, layout, versions
from .bucket import Bucket, Listed
from .layout import HEADS, PART, PARTS, PLACE, path_of

_KIB, _MIB = 2**10, 2**20
_USUAL_HEADER_BYTES = 4 * _KIB


class S3Driver(DocumentDriver[str]):
    takes_bundles = True
    limits = Limits(
        item_bytes=32 * _MIB,
        recent_bytes=64 * _KIB,
        tail_bytes=24 * _KIB,
        slot_bytes=128 * _KIB,
        segment_bytes=16 * _MIB,
        loose_segments=7,
        copy_bytes=12 * _MIB,
    )

    def __init__(self, bucket: Bucket, *, allow_object_lock: bool = False) -> None:
        super().__init__()
        self._bucket, self._allow_object_lock = bucket, allow_object_lock
        self.timeout = bucket.timeout
        self._conditions: checks.Conditions | None = None

    def place(self, key: Key) -> str:
        return path_of(*key).rstrip("/")

    @property
    def deletes_conditionally(self) -> bool:
        return self._require_fit_bucket().safe_to_delete

    def _require_fit_bucket(self) -> checks.Conditions:
        """Before the first write, refuse a bucket that cannot keep the promises."""
        if (conditions := self._conditions) is None:
            with self.before_commit():
                conditions = checks.probe(self._bucket)
            for finding in self._findings(conditions):
                if finding.level == "error":
                    raise ConfigurationError(f"{finding.detail} {finding.remedy}")
            self._conditions = conditions
        return conditions

    def _findings(self, conditions: checks.Conditions) -> list[Finding]:
        lock = checks.object_lock(self._bucket, allowed=self._allow_object_lock)
        return [conditions.finding(), lock]

    async def get_head(self, place: str, known: HeadItem | None, fresh: bool) -> HeadItem | None:
        condition = {"IfNoneMatch": known.etag} if known and known.etag else {}
        try:
            found = self._bucket.get(HEADS + place, **condition)
        except ClientError as error:
            if failures.code(error) in ("304", "NotModified"):
                return known
            raise
        return found and layout.unpack(place, *found)

    async def put_head(self, place: str, item: HeadItem, parts: Mapping[str, bytes]) -> str | None:
        self._require_fit_bucket()
        # Equal bodies have equal ETags, but each write has a new tag or a new epoch in its body.
        body, name, brief = layout.pack(item), HEADS + place, item.head is None
        condition = {"IfNoneMatch": "*"} if item.etag is None else {"IfMatch": item.etag}
        try:
            with failures.committing("PutObject"):
                return self._bucket.put(name, body, brief=brief, **condition)
        except ClientError as error:
            if not failures.is_refusal(error):
                raise
            return None

    async def delete_head(self, place: str, etag: str) -> bool:
        try:
            with failures.committing("DeleteObject"):
                self._bucket.delete(HEADS + place, IfMatch=etag)
        except ClientError as error:
            if not failures.is_refusal(error):
                raise
            return False
        return True

    async def get_parts(self, place: str, ids: Sequence[str]) -> Mapping[str, bytes]:
        async def get(id: str) -> tuple[bytes, str] | None:
            return self._bucket.get(f"{PARTS}{place}/{id}")

        found = zip(ids, await self.runtime.map(get, ids), strict=True)
        return {id: stored[0] for id, stored in found if stored}

    async def put_parts(self, place: str, parts: Mapping[str, bytes]) -> None:
        async def put(id: str) -> None:
            self._bucket.put(f"{PARTS}{place}/{id}", parts[id])

        self._require_fit_bucket()
        await self.runtime.map(put, list(parts))

    async def delete_parts(self, place: str, ids: Sequence[str]) -> None:
        self._bucket.delete_all(
            [{"Key": f"{self._bucket.prefix}{PARTS}{place}/{id}"} for id in ids]
        )

    async def list_parts(self, place: str) -> list[str]:
        names = (each.name for each in self._bucket.walk(f"{PARTS}{place}/"))
        return [found[2] for found in map(PART.fullmatch, names) if found]

    async def places_to_sweep(self, tenant: str | None, user: str | None) -> AsyncIterator[str]:
        scope = path_of(tenant, user)
        parts = (PART.fullmatch(each.name) for each in self._bucket.walk(PARTS + scope))
        for place, _ in groupby(found[1] for found in parts if found):
            yield place
        for head in self._heads(scope) if self.deletes_conditionally else ():
            if head.size == layout.PLACEHOLDER_BYTES:
                yield head.name

    async def tidy(self, key: Key) -> None:
        self._require_fit_bucket()  # which also shows whether the bucket has versions
        await super().tidy(key)
        for folder in HEADS, PARTS:
            versions.purge(self._bucket, folder + self.place(key))

    async def sweep(self, tenant: str | None, user: str | None, now: int) -> int:
        self._conditions = None  # versioning may have been switched on since
        self._require_fit_bucket()
        removed = await super().sweep(tenant, user, now)
        for folder in HEADS, PARTS:
            removed += versions.purge(self._bucket, folder + path_of(tenant, user))
        return removed + (0 if tenant else checks.remove_abandoned_probes(self._bucket))

    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        scope = path_of(tenant, user)
        if cursor is not None and not (PLACE.fullmatch(cursor) and cursor.startswith(scope)):
            raise InvalidInputError("after must be the cursor of a page of the same listing.")
        heads = list(islice(self._heads(scope, cursor), limit + 1))
        headers = await self.runtime.map(self._header, heads[:limit])
        return Batch(list(filter(None, headers)), heads[-2].name if len(heads) > limit else None)

    def _heads(self, scope: str, after: str | None = None) -> Iterator[Listed]:
        """The head objects of a scope, named by their places."""
        for each in self._bucket.walk(HEADS + scope, HEADS + after if after else ""):
            if PLACE.fullmatch(place := each.name.removeprefix(HEADS)):
                yield each._replace(name=place)

    async def _header(self, head: Listed) -> tuple[Key, StoredHead] | None:
        if head.size == layout.PLACEHOLDER_BYTES:
            return None
        name, found = HEADS + head.name, None
        if head.size > _USUAL_HEADER_BYTES:
            found = self._bucket.get(name, Range=f"bytes=0-{_USUAL_HEADER_BYTES - 1}")
        if found is None or layout.header_end(found[0]) > len(found[0]):
            found = self._bucket.get(name)
        return found and layout.unpack_header(head.name, found[0])

    async def provision(self) -> None:
        checks.create_bucket(self._bucket)
        self._require_fit_bucket()

    async def diagnose(self) -> Sequence[Finding]:
        return [*self._findings(checks.probe(self._bucket)), checks.versioning(self._bucket)]

    def translate(self, error: Exception) -> HistoryStoreError | None:
        return failures.translate(error)

    async def close(self) -> None:
        self._bucket.close()
