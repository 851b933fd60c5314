"""Drivers that leave removed content behind."""

from contextlib import contextmanager

from .registry import fails
from .sound_drivers import Full, Items, OnSqlite, SweepsWhatHasLapsed


@fails("driver.removals-leave-no-parts", "leftovers.after-driver-calls")
class NeverDeletesParts(Items):
    async def delete_parts(self, place, ids):
        pass


@fails("driver.removals-leave-no-parts")
class NeverListsParts(Items):
    async def list_parts(self, place):
        return []


@fails("driver.sweep-finds-spare-parts")
class SweepsOnlyWhereThereIsAHead(Items):
    def places(self):
        return list(self.service.heads)


@fails("leftovers.after-driver-calls", "leftovers.after-store-calls")
class KeepsCutCommitsInHex(Full):
    def _apply(self, key, change):
        for each in getattr(self.conversations.get(key), "commits", ()):
            if each.end > change.keep:
                self.service.other[key, each.version] = each.record.hex().encode()
        super()._apply(key, change)


@fails("leftovers.after-driver-calls")
class LeavesTextInFreePages(OnSqlite):
    @contextmanager
    def _transaction(self, *, writing=False):
        with super()._transaction(writing=writing) as db:
            db.execute("PRAGMA secure_delete = OFF")
            yield db


@fails("driver.sweep-finds-spare-parts")
class SweepsOnlyWhereThereIsAPart(Items):
    def places(self):
        return [place for place, parts in self.service.parts.items() if parts]


@fails("driver.sweep-finds-spare-parts")
class SweepsOnlyByTenant(Items):
    def places_to_sweep(self, tenant, user):
        return super().places_to_sweep(str(tenant), user)


@fails("leftovers.after-driver-calls")
class SweepsOnlyTheHeadOfWhatHasLapsed(SweepsWhatHasLapsed):
    async def remove(self, key, head):
        with self._lock:
            for each in self.conversations[key].commits:
                self.service.other[key, each.start] = each.record
            return await self.delete(key, head)


@fails("leftovers.after-driver-calls")
class LosesTrackOfBundledCommits(Full):
    def _apply(self, key, change):
        stored = self.conversations.get(key)
        if stored and stored.head.lineage == change.head.lineage:
            for each in stored.commits[stored.position(change.keep) :]:
                self.service.other[key, each.start] = each.record
        super()._apply(key, change)
