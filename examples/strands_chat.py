"""A Strands agent that remembers. It runs offline: run it twice."""

from collections.abc import AsyncIterator
from typing import Any

from strands import Agent
from strands.models import Model
from strands.types.content import Messages
from strands.types.streaming import StreamEvent

import historystore as hs
from historystore_strands import HistoryStoreSessionManager


class CountQuestions(Model):
    """Stands in for a model."""

    async def stream(
        self, messages: Messages, *args: Any, **options: Any
    ) -> AsyncIterator[StreamEvent]:
        questions = sum(message["role"] == "user" for message in messages)
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockDelta": {"delta": {"text": f"That is question {questions}."}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}

    def get_config(self):
        return {}

    def update_config(self, **config):
        pass

    def structured_output(self, *args, **options):
        raise NotImplementedError


def main():
    with hs.open("./history") as store:
        sessions = HistoryStoreSessionManager(store, hs.Key("acme", "user-7", "strands-chat"))
        agent = Agent(CountQuestions(), session_manager=sessions, callback_handler=None)
        for question in ("Where is my order?", "When will it come?"):
            print(str(agent(question)).strip())


if __name__ == "__main__":
    main()
