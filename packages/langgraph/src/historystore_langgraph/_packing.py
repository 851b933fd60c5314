"""Compress a few checkpoints into one text. They repeat each other but for their ids."""

from __future__ import annotations

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from json import loads
from typing import Any

from ._layout import Saved

# What most checkpoints have in common. Stored data cannot be read without it: never change it.
_DICTIONARY = (
    b'"counters_since_delta_snapshot":{"messages":[,"hidden":true,"part":"__interrupt__",'
    b'"__resume__","fields":[[[0],["content"]]],"role":"user","id":"calls":[[["arg",0],'
    b'"__pregel_tasks",{"serde":["msgpack","kcdhAZOvbGFuZ2dyYXBoLnR5cGVzpFNlbmSSpXRvb2xzkYSkbmFtZ'
    b'x2EBk69sYW5nZ3JhcGgudHlwZXOkU2VuZJKldG9vbHORhKRuYW1lqR0eXBlqXRvb2xfY2FsbA=="]},'
    b'"~__pregel_push, 0000000000, 0000000000"],"updated_channels":["__start__"]}},'
    b'"metadata":{"json":{"source":"input","__start__":{"items":{"messages":{"json":[],'
    b'"~__pregel_pull, __start__"]]},{"namespace":"","id":"","parent":"","header":{"json":{"v":4,'
    b'"ts":"+00:00","channel_versions":{"__start__":,"messages":,"branch:to:model":,'
    b'"__pregel_tasks":},"versions_seen":{"__input__":{},"__start__":{"__start__":},'
    b'"model":{"branch:to:model":},"tools":{}},"updated_channels":["branch:to:model","messages"]}},'
    b'"metadata":{"json":{"source":"loop","step":,"parents":{},'
    b'"ls_integration":"langchain_create_agent"}},"values":{"messages":{"json":[],'
    b'"messages":[[[0],[[0,]]]]},"__pregel_tasks":{"json":[]},"branch:to:model":{}},"writes":[["'
    b'",0,"messages",{"json":[],"messages":[[[0],[[]]]]},"~__pregel_pull, model"],'
    b'["",1,"branch:to:model",{},"'
)
_MOST_BYTES = 2**27


def pack(checkpoints: Iterable[Saved], *, quickly: bool = False) -> str:
    text = b"[%b]" % b",".join([saved.text for saved in checkpoints])
    compressor = zlib.compressobj(1 if quickly else 6, wbits=13, memLevel=5, zdict=_DICTIONARY)
    return b64encode(compressor.compress(text) + compressor.flush()).decode()


def unpack(packed: Any) -> Any:
    """The checkpoints as JSON, or None if `pack` did not make this."""
    try:
        decompressor = zlib.decompressobj(zdict=_DICTIONARY)
        return loads(decompressor.decompress(b64decode(packed), _MOST_BYTES))
    except (TypeError, ValueError, zlib.error):
        return None
