"""Stores whose edits, updates, ids or anchors are broken, each with the rules that catch it."""

from msgspec.structs import replace

import historystore as hs

from .registry import fails


@fails("updates.not-activity", "updates.never-creates", "updates.ttl-counts-from-the-last-write")
class UpdatesByAppending(hs.Store):
    def update(self, key, **changes):
        return self.append(key, [], **changes)


@fails("updates.pinning-outlasts-the-old-ttl")
class UpdatesOnlyMetadata(hs.Store):
    def update(self, key, *, metadata=None, ttl=None):
        return super().update(key, metadata=metadata)


@fails("updates.etag-covers-what-is-shown")
class UpdateKeepsTheEtag(hs.Store):
    def update(self, key, **changes):
        etag = self.head(key).etag
        return replace(super().update(key, **changes), etag=etag)


@fails("updates.changes-keep-a-copy-in-step")
class ChangesAssumeAppends(hs.Store):
    count = 0

    def changes(self, key, *, since=None):
        if (found := super().changes(key, since=since)) is None:
            return None
        start, self.count = self.count, found.start + len(found.items)
        return replace(found, start=start, items=[i for i in found.items if i.index >= start])


@fails("updates.tenant-newest-first", "updates.where-filters-by-metadata")
class IgnoresListingOptions(hs.Store):
    def conversations(self, *scope, order=None, where=None, **options):
        return super().conversations(*scope, **options)


@fails("items.ids-are-never-reused")
class IdIsTheIndex(hs.Store):
    def page(self, key, **options):
        page = super().page(key, **options)
        return replace(page, items=[replace(item, id=str(item.index)) for item in page])


@fails("items.edit-changes-one-message", "items.edit-stamps-what-it-is-given")
class EditsByRewriting(hs.Store):
    def edit(self, key, index, message, *, expected):
        later = self.load(key).messages[index + 1 :]
        return self.replace(key, [message, *later], start=index, expected=expected)


@fails("items.excerpts-go-with-the-text")
class EditKeepsExcerpts(hs.Store):
    def edit(self, key, index, message, *, expected):
        metadata = self.head(key).metadata
        super().edit(key, index, message, expected=expected)
        return self.update(key, metadata=metadata)


@fails("items.excerpts-go-with-the-text")
class ReplaceKeepsExcerpts(hs.Store):
    def replace(self, key, messages, *, metadata=None, **options):
        metadata = self.head(key).metadata | (metadata or {})
        return super().replace(key, messages, metadata=metadata, **options)


@fails("items.replace-keeps-items", "anchors.follow-their-message")
class TakesItemsAsMessages(hs.Store):
    def replace(self, key, messages, **options):
        return super().replace(key, [getattr(m, "message", m) for m in messages], **options)


@fails("items.items-are-upgraded-once")
class StoresUpgradedItemsUnderTheOldStamp(hs.Store):
    def replace(self, key, messages, **options):
        return super().replace(key, [replace(item, upgrade=None) for item in messages], **options)


@fails("items.at-dates-an-import", "items.expired-on-arrival")
class DatesEverythingToday(hs.Store):
    def append(self, key, messages, *, at=None, **options):
        return super().append(key, messages, **options)


@fails("anchors.records-go-with-the-write")
class WritesRecordsFirst(hs.Store):
    def append(self, key, messages, *, records=None, **options):
        for name, value in (records or {}).items():
            self.put_record(key, name, value, expected=hs.ANY)
        return super().append(key, messages, **options)


@fails("anchors.go-with-their-message")
class IgnoresAnchors(hs.Store):
    def put_record(self, key, name, value, *, expected, anchor=None):
        return super().put_record(key, name, value, expected=expected)


@fails("anchors.ten-thousand-records")
class ListsOnePageOfRecords(hs.Store):
    def records(self, key, prefix=""):
        return iter(list(super().records(key, prefix))[:1000])


@fails("context.compaction-keeps-the-originals")
class CompactsByReplacing(hs.Store):
    def compact(self, key, messages, **options):
        return self.replace(key, messages, start=0, **options)


@fails("context.start-marker-follows-the-log")
class ForgetsTheStartOnAnEdit(hs.Store):
    def edit(self, key, index, message, *, expected):
        super().edit(key, index, message, expected=expected)
        return self.compact(key, [], start=0, expected=hs.ANY)


@fails("anchors.change-several-as-one")
class IgnoresExpectedRecords(hs.Store):
    def replace(self, key, messages, *, expected_records=None, **options):
        return super().replace(key, messages, **options)
