"""What ADK's tests need of ADK. They get this module from the fixture `adk`."""

from google.adk.agents import Agent, RunConfig
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import BufferedSessionService, DatabaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai.types import UserContent

from historystore_google_adk import SCHEMA, HistoryStoreSessionService, WindowConfig
from tests.adapters.players.google_adk import Scripted
from tests.support.stores import KEY

__all__ = [
    "SCHEMA",
    "AlreadyExistsError",
    "BufferedSessionService",
    "DatabaseSessionService",
    "Event",
    "GetSessionConfig",
    "HistoryStoreSessionService",
    "Session",
    "SessionNotFoundError",
    "StaleSessionError",
    "WindowConfig",
]


def ids(key=KEY):
    return {"app_name": key.tenant, "user_id": key.user, "session_id": key.conversation}


def event(text="Hi", state=None, **fields):
    return Event(author="user", invocation_id=text, message=text, state=state or {}, **fields)


def texts(session):
    return [each.content.parts[0].text for each in session.events]


class Chat:
    """ADK's runner, with an agent that saves its answer in the state. `prompts` has their texts."""

    def __init__(self, service, key=KEY, *, memory_service=None, **options):
        self.prompts, self.ids = [], {"user_id": key.user, "session_id": key.conversation}
        model = Scripted(answer=self._answer)
        self.runner = Runner(
            app_name=key.tenant,
            agent=Agent(name="support", model=model, output_key="user:answer", **options),
            session_service=service,
            memory_service=memory_service,
            auto_create_session=True,
        )

    async def _answer(self, prompt):
        self.prompts.append([part["text"] for each in prompt for part in each["parts"]])
        return "ok"

    async def say(self, text, config=None):
        config = RunConfig(get_session_config=config)
        run = self.runner.run_async(**self.ids, new_message=UserContent(text), run_config=config)
        return [each async for each in run]

    def say_blocking(self, text):
        return list(self.runner.run(**self.ids, new_message=UserContent(text)))
