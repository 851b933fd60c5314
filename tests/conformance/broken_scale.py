"""Drivers that are right until they meet a service's cap."""

from itertools import count

from msgspec.structs import replace

from historystore.documents import Limits
from historystore.driver import Batch

from .registry import fails
from .sound_drivers import Full, Items, SweepsWhatHasLapsed, page_of


@fails("driver.many-conversations")
class TakesACappedPageForTheEnd(Full):
    cap = 100

    async def scan(self, tenant, user, cursor, limit):
        batch = await super().scan(tenant, user, cursor, min(limit, self.cap))
        return batch if len(batch.heads) == limit else Batch(batch.heads, None)


@fails("driver.many-conversations")
class ListsAThousandKeys(Full):
    async def scan(self, tenant, user, cursor, limit):
        return page_of(sorted(self.heads(tenant, user))[:1000], cursor, limit)


@fails("driver.many-conversations")
class FiltersUsersAfterTheLimit(Full):
    async def scan(self, tenant, user, cursor, limit):
        batch = await super().scan(tenant, None, cursor, limit)
        heads = [entry for entry in batch.heads if user in (None, entry[0].user)]
        return Batch(heads, batch.cursor if heads else None)


@fails("driver.many-conversations")
class CapsRecent(Full):
    async def recent(self, tenant, user, before, limit):
        return await super().recent(tenant, user, before, min(limit, 1000))


@fails("driver.many-conversations")
class CapsRecentInTenant(Full):
    async def recent_in_tenant(self, tenant, before, limit):
        return await super().recent_in_tenant(tenant, before, min(limit, 100))


@fails("driver.many-conversations")
class ListsOnePageOfExpired(Full):
    async def expired(self, tenant, now, cursor, limit):
        return Batch((await super().expired(tenant, now, cursor, limit)).heads, None)


@fails("driver.large-heads")
class TakesAMegabyteForTheEnd(Full):
    async def scan(self, tenant, user, cursor, limit):
        batch, room = await super().scan(tenant, user, cursor, limit), 2**20
        heads = [entry for entry in batch.heads if (room := room - len(entry[1].metadata)) > 0]
        return Batch(heads, batch.cursor if len(heads) == limit else None)


@fails("driver.large-heads")
class CutsMetadataAt64KiB(Full):
    def _apply(self, key, change):
        head = replace(change.head, metadata=change.head.metadata[: 2**16 - 1])
        super()._apply(key, replace(change, head=head))


@fails("driver.many-commits")
class ReadsAThousandCommits(Full):
    cap = 1000

    async def read(self, key, query):
        answer = await super().read(key, query)
        return answer and replace(answer, commits=answer.commits[: self.cap])


@fails("driver.many-commits")
class ReadsTenThousandCommits(ReadsAThousandCommits):
    cap = 10_000


@fails("driver.many-commits")
class CutsAThousandCommits(Full):
    def _apply(self, key, change):
        old = getattr(self.conversations.get(key), "commits", [])
        missed = [each for each in old if each.end > change.keep][1000:]
        super()._apply(key, change)
        self.conversations[key].commits += missed


@fails("driver.many-slots")
class ReadsAThousandSlots(Full):
    async def read(self, key, query):
        answer = await super().read(key, query)
        return answer and replace(answer, slots=dict(list(answer.slots.items())[:1000]))


@fails("driver.many-slots")
class WritesAHundredSlots(Full):
    def _apply(self, key, change):
        super()._apply(key, replace(change, slots=dict(list(change.slots.items())[:100])))


@fails("driver.large-values")
class CutsRecordsAt16MiB(Full):
    def _apply(self, key, change):
        commits = [replace(each, record=each.record[: 2**24 - 1]) for each in change.commits]
        super()._apply(key, replace(change, commits=commits))


@fails("driver.large-values")
class CutsSlotsAt32MiB(Full):
    def _apply(self, key, change):
        slots = {name: value and value[: 2**25] for name, value in change.slots.items()}
        super()._apply(key, replace(change, slots=slots))


@fails("driver.large-counters")
class HoldsSizesIn32Bits(Full):
    field, bits = "size", 32

    def _apply(self, key, change):
        wrapped = getattr(change.head, self.field) % 2**self.bits
        super()._apply(key, replace(change, head=replace(change.head, **{self.field: wrapped})))


@fails("driver.large-counters")
class WrapsVersionsAt31Bits(HoldsSizesIn32Bits):
    field, bits = "version", 31


@fails("driver.large-counters")
class PadsIndexesToSixDigits(Full):
    async def read(self, key, query):
        answer = await super().read(key, query)
        return answer and replace(answer, commits=sorted(answer.commits, key=self.sort_key))

    def sort_key(self, commit):
        return f"{commit.start:06}"


@fails("driver.parts-are-complete")
class GetsAHundredParts(Items):
    async def get_parts(self, place, ids):
        return await super().get_parts(place, ids[:100])


@fails("driver.parts-are-complete")
class ListsAThousandParts(Items):
    async def list_parts(self, place):
        return (await super().list_parts(place))[:1000]


@fails("driver.parts-are-complete")
class DeletesOneBatchOfParts(Items):
    async def delete_parts(self, place, ids):
        await super().delete_parts(place, ids[:25])


@fails("driver.parts-are-complete")
class OverstatesItsItemSize(Items):
    limits = Limits(item_bytes=410_000)

    async def put_parts(self, place, parts):
        await super().put_parts(place, {id: data[: 400 * 1024] for id, data in parts.items()})


@fails("driver.sweep-finds-spare-parts")
class SweepsAHundredPlaces(Items):
    def places(self):
        return super().places()[:100]


@fails("driver.many-conversations")
class ListsAThousandUsers(Full):
    async def scan(self, tenant, user, cursor, limit):
        heads = self.heads(tenant, user)
        users = set(sorted({key.user for key, _ in heads})[:1000])
        return page_of([entry for entry in heads if entry[0].user in users], cursor, limit)


@fails("driver.many-conversations")
class ListsAHundredTenants(Full):
    async def scan(self, tenant, user, cursor, limit):
        heads = self.heads(tenant, user)
        tenants = set(sorted({key.tenant for key, _ in heads})[:100])
        return page_of([entry for entry in heads if entry[0].tenant in tenants], cursor, limit)


@fails("driver.many-tokens")
class DeletesAThousandTokens(Full):
    def is_old(self, token, head):
        return False

    async def delete(self, key, base):
        with self._lock:
            if self._tag(key) == base.tag:
                left = list(self.conversations[key].tokens.items())[1000:]
                self.service.other["tokens", key] = left
            return await super().delete(key, base)

    def _apply(self, key, change):
        super()._apply(key, change)
        self.conversations[key].tokens.update(self.service.other.pop(("tokens", key), ()))


@fails("driver.old-deadlines-are-void")
class HoldsDeadlinesIn32Bits(SweepsWhatHasLapsed):
    def deadline(self, key, head):
        return head.ttl and ((head.expires_at // 10**6 + 1 + 2**31) % 2**32 - 2**31) * 10**6


@fails("driver.sweep-finds-spare-parts")
class PagesPlacesByOffset(Items):
    def places(self):
        return [place for place, parts in self.service.parts.items() if parts] + [
            place for place, item in self.service.heads.items() if not item.head
        ]

    async def places_to_sweep(self, tenant, user):
        for offset in count(0, 1000):
            places = sorted({each async for each in super().places_to_sweep(tenant, user)})
            if not places[offset:]:
                return
            for place in places[offset : offset + 1000]:
                yield place
