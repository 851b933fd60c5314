import json

from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.tools.executors import SequentialToolExecutor
from strands.types.tools import ToolContext

from historystore_strands import HistoryStoreSessionManager, HistoryStoreStorage
from tests.adapters.runs import EVENTS, KEY, BasePlayer


class ScriptedModel(Model):
    """Answers with `await script.reply(prompt)`. A guardrail objects to "secret" in the prompt."""

    def __init__(self, script=None):
        self.script = script

    def update_config(self, **config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *args, **options):
        raise NotImplementedError

    async def stream(self, messages, *args, **options):
        reply = await self.script.reply(
            [{k: each[k] for k in ("role", "content")} for each in messages]
        )
        yield {"messageStart": {"role": "assistant"}}
        if "secret" in str(messages[-1]):
            yield {"redactContent": {"redactUserContentMessage": "[redacted]"}}
        for id, name in reply.calls:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps({"ref": id})}}}}
            yield {"contentBlockStop": {}}
        if reply.text:
            yield {"contentBlockDelta": {"delta": {"text": reply.text}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if reply.calls else "end_turn"}}


class Player(BasePlayer):
    """The variants cross the two times of saving with no trimming, a small window, and a pin.

    Every fifth uses Strands' own session manager over our storage.
    """

    shape = "bedrock"
    # Strands' own storages lose a turn to a second tab, and ours refuses it: see test_strands.py.
    events = frozenset(EVENTS) - {"tabs", "late"}
    has_window = False

    async def start(self):
        @tool(context=True)
        def refund(ref: str, tool_context: ToolContext) -> str:
            """Refund an order."""
            approved = tool_context.interrupt("approval")
            return self.refund(ref) if approved == "yes" else "Refused."

        @tool
        def lookup(ref: str) -> str:
            """Look an order up."""
            return self.lookup(ref)

        saving = {"save_latest_on": ["invocation", "message"][self.variant % 2]}
        size, pinned = [(1000, None), (6, None), (6, 2)][self.variant % 3]
        if not self.store:
            self.folder.chmod(0o700)
            storage = LocalFileStorage(str(self.folder))
            self.manager = SnapshotSessionManager(KEY.conversation, storage=storage, **saving)
        elif self.variant % 5:
            self.manager = HistoryStoreSessionManager(self.store, KEY, **saving)
        else:
            storage = HistoryStoreStorage(self.store, tenant=KEY.tenant, user=KEY.user)
            self.manager = SnapshotSessionManager(KEY.conversation, storage=storage, **saving)
        self.agent = Agent(
            model=ScriptedModel(),
            tools=[lookup, refund],
            tool_executor=SequentialToolExecutor(),
            session_manager=self.manager,
            conversation_manager=SlidingWindowConversationManager(size, pin_first=pinned),
            callback_handler=None,
        )

    async def say(self, text, script):
        self.agent.model.script = script
        if script.stream:
            result = [event async for event in self.agent.stream_async(text)][-1]["result"]
        else:
            result = await self.agent.invoke_async(text)
        self.interrupts = result.interrupts

    async def decide(self, approved, script):
        verdict = {"interruptId": self.interrupts[0].id, "response": "yes" if approved else "no"}
        await self.say([{"interruptResponse": verdict}], script)

    async def undo(self):
        while self.agent.messages:
            message = self.agent.messages.pop()
            if message["role"] == "user" and "text" in message["content"][0]:
                return

    async def delete(self):
        await (self.store.delete(KEY) if self.store else self.manager.delete_session())
        await self.start()

    def comparable(self, messages):
        return messages
