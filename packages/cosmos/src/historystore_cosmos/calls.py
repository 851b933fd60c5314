"""Requests for items, made so as to avoid the SDK's traps."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from azure.core import MatchConditions
from azure.core.exceptions import AzureError
from azure.cosmos.exceptions import CosmosBatchOperationError

from historystore import Key, OutcomeUnknownError
from historystore.driverkit import FirstUse, maybe_await

from . import internals, provisioning
from .connection import Connection, Container, each
from .failures import is_missing, is_refusal, leaves_doubt, translate
from .items import Item

NO_ITEM = "-"
"""An id that no item has. To read it costs little, and still yields a session token."""

_TOKEN_KB = 2  # a continuation token can otherwise outgrow the 8 kB that aiohttp allows a header

Operation: TypeAlias = tuple[Any, ...]
"""As `execute_item_batch` takes it. The SDK removes the ETag from one, so none is sent twice."""


class Calls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._first_use = FirstUse(asynchronous=connection.asynchronous)

    async def _container(self) -> Container:
        if not self._first_use.done:
            await self._first_use.run(lambda: provisioning.refuse_if_unfit(self._connection))
        return await self._connection.container()

    async def read(self, key: Key, id: str, unless: str | None = None) -> Item | None:
        """Read from any replica. The item is empty if its ETag is still `unless`."""
        container = await self._container()
        condition = (
            {"etag": unless, "match_condition": MatchConditions.IfModified} if unless else {}
        )
        try:
            item: Item = await maybe_await(
                container.read_item(id, list(key), **condition, **self._connection.limits)
            )
        except AzureError as error:
            if is_missing(error):
                return None
            raise
        return item

    async def read_latest(self, key: Key, id: str) -> Item | None:
        """Read in a batch, which as a transaction runs on the primary replica."""
        try:
            (result,) = await self._batch(key, [("read", (id,))])
        except AzureError as error:
            if is_missing(error):
                return None
            raise
        item: Item = result["resourceBody"]
        return item

    async def write(self, key: Key, operations: Sequence[Operation]) -> list[Item] | None:
        """Apply all the operations, or return None if one's condition failed."""
        sends = _Sends()
        try:
            return await self._batch(key, operations, **sends.hooks)
        except AzureError as error:
            if sends.repeated:  # the last answer says nothing about the earlier sending
                raise OutcomeUnknownError(
                    "Cosmos DB failed a write that was sent twice."
                ) from error
            if sends.pending and leaves_doubt(error):
                raise OutcomeUnknownError(str(translate(error))) from error
            if is_refusal(error):
                return None
            raise

    async def _batch(self, key: Key, operations: Sequence[Operation], **hooks: Any) -> list[Item]:
        container = await self._container()
        # Whatever the client's own settings: the results are needed, and the core does the retries.
        options = {"no_response": False, "retry_write": 0, **hooks, **self._connection.limits}
        # The results' own `get_response_headers` copies them, and fails if the SDK adds another
        # thread's retry count to them at that moment.
        replies: list[Mapping[str, str]] = []
        options["response_hook"] = lambda headers, _: replies.append(headers)
        try:
            results = await maybe_await(
                container.execute_item_batch(operations, list(key), **options)
            )
        except CosmosBatchOperationError as error:
            await self._advance_session(container, key, error.headers)
            raise
        await self._advance_session(container, key, replies[-1])
        return list(results)

    async def _advance_session(
        self, container: Container, key: Key, headers: Mapping[str, str]
    ) -> None:
        """The SDK ignores a batch's session token, so that a later read could miss the batch."""
        if not internals.advance_session(container, headers):
            # It does heed the token of a read's reply, at the price of this request.
            options = {
                "session_token": headers.get("x-ms-session-token"),
                **self._connection.limits,
            }
            with suppress(AzureError):
                await maybe_await(container.read_item(NO_ITEM, list(key), **options))

    async def delete(self, key: Key, ids: Sequence[str]) -> None:
        """Remove those of the items that exist."""
        try:
            await self._batch(key, [("delete", (id,)) for id in ids])
        except AzureError as error:
            if not is_missing(error):
                raise
            if len(ids) > 1:  # one that is missing fails the whole batch
                for id in ids:
                    await self.delete(key, [id])

    async def upsert(self, item: Item) -> None:
        container = await self._container()
        await maybe_await(container.upsert_item(item, no_response=True, **self._connection.limits))

    async def query(
        self, text: str, values: Mapping[str, object], page: int, **where: object
    ) -> AsyncGenerator[Item, None]:
        """Yield a query's rows, in no order and some perhaps twice. `where` routes it."""
        container = await self._container()
        parameters = [{"name": f"@{name}", "value": value} for name, value in values.items()]
        options = {"max_item_count": page, "continuation_token_limit": _TOKEN_KB, **where}
        rows = container.query_items(
            text, parameters=parameters, **options, **self._connection.limits
        )
        async for row in each(rows):
            yield row

    async def partitions(self, *, refresh: bool = False) -> list[object]:
        """The feed ranges of the physical partitions. They cover every key, even if out of date."""
        container = await self._container()
        return [found async for found in each(container.read_feed_ranges(force_refresh=refresh))]

    async def in_one_partition(self, prefix: Sequence[str], partitions: Sequence[object]) -> bool:
        container = await self._container()
        scope = await maybe_await(container.feed_range_from_partition_key(list(prefix)))
        for partition in partitions:
            if await maybe_await(container.is_feed_range_subset(partition, scope)):
                return True
        return False


class _Sends:
    """Watches the SDK send one request, as often as it chooses to. A throttled one did nothing."""

    def __init__(self) -> None:
        self.pending = False
        """The latest sending may have been carried out."""
        self.repeated = False
        """So may an earlier one."""
        self.hooks = {"raw_request_hook": self._sending, "raw_response_hook": self._answered}

    def _sending(self, _: object) -> None:
        self.repeated |= self.pending
        self.pending = True

    def _answered(self, response: Any) -> None:
        self.pending = response.http_response.status_code != 429
