"""Drivers that each miss one sentence of the contract."""

import unicodedata

from msgspec.structs import replace

import historystore as hs
from historystore.documents import every_token, with_tokens_added
from historystore.driver import TOKEN_WINDOW, Appended, Batch, Query, Snapshot
from historystore.driverkit import run

from .broken_scale import PadsIndexesToSixDigits
from .registry import fails
from .sound_drivers import Full, Items, SweepsWhatHasLapsed


class ChangesHeads(Full):
    """A base for drivers that store a head other than the one given."""

    def _apply(self, key, change):
        old = getattr(self.conversations.get(key), "head", change.head)
        super()._apply(
            key, replace(change, head=replace(change.head, **self.stored(old, change.head)))
        )


@fails("driver.swap-stores-all")
class KeepsMilliseconds(ChangesHeads):
    def stored(self, old, new):
        return {
            "created_at": new.created_at // 1000 * 1000,
            "ttl": new.ttl and new.ttl // 1000 * 1000,
        }


@fails("driver.swap-stores-all")
class NeverTurnsTheClockBack(ChangesHeads):
    def stored(self, old, new):
        return {"updated_at": max(old.updated_at, new.updated_at)}


@fails("driver.swap-stores-all")
class CannotLiftATtl(ChangesHeads):
    def stored(self, old, new):
        return {"ttl": new.ttl or old.ttl}


@fails("driver.swap-stores-all")
class SortsCommitsAsText(PadsIndexesToSixDigits):
    def sort_key(self, commit):
        return str(commit.start)


@fails("driver.heads-need-no-messages")
class ListsOnlyHeadsWithAVersion(Full):
    async def scan(self, *arguments):
        batch = await super().scan(*arguments)
        return Batch([entry for entry in batch.heads if entry[1].version], batch.cursor)


@fails("driver.swap-compares-tags")
class ComparesTagsWithoutCase(Full):
    async def swap(self, key, base, change):
        with self._lock:
            if base and (tag := self._tag(key)) and tag.lower() == base.tag.lower():
                base = replace(base, tag=tag)
            return await super().swap(key, base, change)


@fails("driver.swap-compares-tags")
class SkipsTheCheckOnAReset(Full):
    async def swap(self, key, base, change):
        stored = self.conversations.get(key)
        return await super().swap(key, stored.head if stored and change.reset else base, change)


@fails("driver.swap-takes-bundles")
class CutsOnlyUnderANewLineage(Full):
    def _apply(self, key, change):
        stored = self.conversations.get(key)
        if stored and change.commits and stored.head.lineage == change.head.lineage:
            new = [each for each in change.commits if each.start >= stored.head.count]
            change = replace(change, keep=stored.head.count, commits=new)
        super()._apply(key, change)


@fails("driver.swap-removes")
class CutsTokensToo(Full):
    def _apply(self, key, change):
        if stored := self.conversations.get(key):
            stored.tokens = {t.id: t for t in stored.tokens.values() if t.count <= change.keep}
        super()._apply(key, change)


@fails("driver.delete-removes-all")
class DeleteLeavesTokens(Full):
    async def delete(self, key, base):
        self.service.other[key] = getattr(self.conversations.get(key), "tokens", {})
        return await super().delete(key, base)

    def _apply(self, key, change):
        super()._apply(key, change)
        self.conversations[key].tokens |= self.service.other.pop(key, {})


@fails("driver.objects-agree")
class TrustsItsOwnLastWrite(Full):
    written = None

    async def swap(self, key, base, change):
        with self._lock:
            if base and base == self.written and key in self.conversations:
                base = self.conversations[key].head
            if applied := await super().swap(key, base, change):
                self.written = change.head
            return applied


@fails("driver.objects-agree", "driver.head-items-are-conditional")
class CountsEtagsFromOne(Items):
    def new_etag(self, item):
        return str(int(item.etag or 0) + 1)


@fails("driver.head-items-are-conditional")
class DeletesTheHeadBlindly(Items):
    async def delete_head(self, place, etag):
        return self.service.heads.pop(place, None) is not None


class ChangesAppends(Full):
    """A base for drivers whose `append` acts on something other than what it is given."""

    async def append(self, key, append):
        with self._lock:
            head = getattr(self.conversations.get(key), "head", None)
            changed = self.understood(append, head) if head else {}
            return await super().append(key, replace(append, **changed))


@fails("driver.append-or-decline")
class ExpectsTheTag(ChangesAppends):
    def understood(self, append, head):
        return {"expected": head.revision} if append.expected == head.tag else {}


@fails("driver.append-or-decline")
class ExpiresAMomentLate(ChangesAppends):
    def understood(self, append, head):
        return {"now": append.now - 1} if append.now == head.expires_at else {}


@fails("driver.names-are-exact")
class ComparesTheStartOfTheGuard(ChangesAppends):
    def understood(self, append, head):
        return {"guard": head.guard} if append.guard[:255] == head.guard[:255] else {}


@fails("driver.append-or-decline")
class GivesTheRevisionAsThePreviousTag(Full):
    async def append(self, key, append):
        with self._lock:
            before, done = await self.read(key, Query()), await super().append(key, append)
            return done and replace(done, previous_tag=before and before.head.revision)


@fails("driver.start-gives-only-new-ones-the-ttl")
class GivesEveryoneTheStartingTtl(Full):
    async def append_or_start(self, key, append, ttl):
        return await self.append(key, replace(append, may_create=True, ttl=ttl))


@fails("driver.read-answers-queries")
class HoldsByRevision(Full):
    async def read(self, key, query):
        answer = await super().read(key, query)
        same = answer and query.held and query.held.revision == answer.head.revision
        return Snapshot(query.held) if same else answer


@fails("driver.read-answers-queries")
class FindsTokensOnlyBesideMessages(Full):
    async def read(self, key, query):
        return await super().read(key, replace(query, token=None) if query.stop == 0 else query)


@fails("driver.read-at-once-is-a-read")
class AnswersAtOnceFromMemory(Full):
    def __init__(self, service):
        super().__init__(service)
        self.answers = {}

    def read_at_once(self, key, query):
        return self.answers.setdefault((key, repr(query)), run(self.read(key, query)))


class MapsKeys(Items):
    """A base for drivers that give two keys one place."""

    def place(self, key):
        return self.service.other.setdefault(self.name(key), key)


@fails("driver.ids-are-exact")
class JoinsIdsWithAHash(MapsKeys):
    def name(self, key):
        return "#".join(key)


@fails("driver.ids-are-exact")
class NormalisesIds(MapsKeys):
    def name(self, key):
        return tuple(unicodedata.normalize("NFC", each) for each in key)


@fails("driver.ids-are-exact")
class CutsIdsAt512Bytes(MapsKeys):
    def name(self, key):
        return tuple(each.encode()[:512] for each in key)


@fails("driver.ids-are-exact")
class ScansUsersByPrefix(Full):
    async def scan(self, tenant, user, cursor, limit):
        batch = await super().scan(tenant, None, cursor, limit)
        return Batch([e for e in batch.heads if e[0].user.startswith(user or "")], batch.cursor)


@fails("driver.names-are-exact")
class RemovesSlotsByPrefix(Full):
    def _apply(self, key, change):
        gone = tuple(name for name, value in change.slots.items() if value is None)
        old = getattr(self.conversations.get(key), "slots", {})
        slots = {name: None for name in old if name.startswith(gone)} | dict(change.slots)
        super()._apply(key, replace(change, slots=slots))


@fails("driver.tokens-outlast-the-window")
class DropsTokensOneVersionEarly(Full):
    def is_old(self, token, head):
        return token.version <= head.version - TOKEN_WINDOW


@fails("driver.dropped-tokens-are-reported")
class NeverSetsForgotten(Full):
    def forgotten(self, key):
        return 0


@fails("driver.dropped-tokens-are-reported")
class KeepsAThousandTokensQuietly(NeverSetsForgotten):
    def is_old(self, token, head):
        return token.version < head.version - 1000


@fails("driver.dropped-tokens-are-reported")
class ReportsTheLastDroppedTime(Full):
    def forget(self, key, time):
        self.service.other["forgotten", key] = time


@fails("driver.upkeep-harms-nothing")
class SweepsHeadsWithNoMessages(Full):
    async def sweep(self, tenant, user, now):
        return sum([await self.delete(*each) for each in self.heads(tenant) if not each[1].count])


@fails("driver.provision-can-repeat")
class ProvisionsFromScratch(Full):
    async def provision(self):
        self.conversations.clear()


@fails("driver.diagnose-gives-findings")
class DiagnosesInText(Full):
    async def diagnose(self):
        return ["ok"]


@fails("driver.close-is-its-own")
class ClosesWhatOthersUse(Full):
    async def close(self):
        self.conversations.clear()


@fails("driver.translate-claims-only-what-it-knows")
class CallsEveryErrorUnavailable(Full):
    def translate(self, error):
        return hs.UnavailableError("The service failed.")


@fails("driver.lapsed-is-whole-or-gone")
class HidesALapsedHeadThatItKeeps(Full):
    async def read(self, key, query):
        answer = await super().read(key, query)
        return None if answer and answer.head.ttl and answer.head.ttl < 10**6 else answer


@fails("driver.old-deadlines-are-void")
class KeepsALiftedDeadline(SweepsWhatHasLapsed):
    def _apply(self, key, change):
        if change.head.ttl or change.reset or key not in self.conversations:
            self.service.other["deadline", key] = change.head.expires_at
        super()._apply(key, change)

    def deadline(self, key, head):
        return self.service.other["deadline", key]


@fails("driver.dropped-tokens-are-reported")
class ClearsForgottenWithoutAVersion(Full):
    def _apply(self, key, change):
        super()._apply(key, change)
        if not change.tokens:
            self.service.other["forgotten", key] = 0


@fails("driver.dropped-tokens-are-reported")
class UpdatesAllButForgotten(Items):
    async def update_head(self, place, item, old, change):
        manifest = replace(item.manifest, forgotten=old.manifest.forgotten)
        return await self.put_head(place, replace(item, manifest=manifest), {})


@fails("driver.head-items-are-conditional")
class StoresNoEpoch(Items):
    async def put_head(self, place, item, parts):
        manifest = replace(item.manifest, epoch="")
        return await super().put_head(place, replace(item, manifest=manifest), parts)


@fails("driver.objects-agree")
class PushesUnderTheOldEtag(Items):
    async def push(self, key, append):
        with self._lock:
            item = self.service.heads.get(key)
            if not (item and item.head and (change := append.onto(item.head))):
                return None
            old = item.manifest
            if change.slots or append.token in [each.id for each in every_token(old.tokens)]:
                return None
            tokens = with_tokens_added(old.tokens, change.tokens, append.now)
            manifest = replace(old, recent=[*old.recent, *change.commits], tokens=tokens)
            self.service.heads[key] = replace(item, head=change.head, manifest=manifest)
            return Appended(change.head, item.head.tag)


@fails("driver.places-are-exact")
class ListsPartsWithoutCase(Items):
    async def list_parts(self, place):
        with self._lock:
            stored = self.service.parts.items()
            alike = [parts for each, parts in stored if str(each).lower() == str(place).lower()]
            return [id for parts in alike for id in parts]


@fails("driver.places-are-exact")
class ListsPartsByPrefix(Items):
    async def list_parts(self, place):
        with self._lock:
            stored, prefix = self.service.parts.items(), "\n".join(place)
            return [id for each, ids in stored if "\n".join(each).startswith(prefix) for id in ids]
