"""Strands with no window, which is the only way that its own storages keep every message."""

from functools import partial

from strands.agent.conversation_manager import NullConversationManager

from . import strands

TITLE = "Strands, no window"

ours = partial(strands.ours, make_trimmer=NullConversationManager)
peers = partial(strands.peers, make_trimmer=NullConversationManager)
