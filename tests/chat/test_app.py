"""The example application, over HTTP."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from pathlib import Path
from unittest.mock import patch

import httpx
import pytest

from tests.support.programs import Server, free_port
from tests.support.stores import found_in

SOURCE = Path(__file__).parents[2] / "examples/chat-app/src"
LONG = " ".join(["word"] * 3000)  # a minute of streaming


class Client:
    """Sends each request to the next worker."""

    def __init__(self, clients):
        self._clients, self._ids = cycle(clients), count()

    def open(self, method, path, body=None, *, key=None, user="ann", headers=()):
        headers = {"X-User": user, "Idempotency-Key": key or str(next(self._ids)), **dict(headers)}
        return next(self._clients).stream(method, path, json=body, headers=headers)

    def call(self, *request, status=(200, 204), **options):
        with self.open(*request, **options) as response:
            assert response.status_code in status, response.read()
            if "event-stream" in response.headers.get("content-type", ""):
                return list(events(response))
            return response.read() and response.json()

    def say(self, text, chat="a", **options):
        return self.call("POST", f"/chats/{chat}/messages", {"text": text}, **options)

    def messages(self, chat="a", **options):
        return self.call("GET", f"/chats/{chat}/messages", **options)["messages"]

    def texts(self, chat="a", **options):
        return [each["message"]["content"] for each in self.messages(chat, **options)]

    def sidebar(self, query=""):
        return [each["title"] for each in self.call("GET", f"/chats{query}")["chats"]]


def events(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


@contextmanager
def workers(url, folder):
    """Two processes on one store. Yields them, and a client."""
    environment = os.environ | {"HISTORYSTORE_URL": url}
    with ExitStack() as stack:
        servers, clients = [], []
        for port in (free_port(), free_port()):
            command = [sys.executable, "-m", "uvicorn", "chat_app.app:app", "--app-dir", SOURCE]
            server = Server([*command, "--port", port], port, folder / "log", env=environment)
            servers.append(stack.enter_context(server))
            http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
            clients.append(stack.enter_context(http))
        yield servers, Client(clients)
    assert "Traceback" not in (folder / "log").read_text()


@pytest.fixture(scope="module")
def on_postgres(harness, tmp_path_factory):
    url = harness("postgres").fresh_url()
    with workers(url, tmp_path_factory.mktemp("workers")) as (servers, client):
        yield servers, client, url


@pytest.fixture
def client(on_postgres):
    yield on_postgres[1]
    on_postgres[1].call("DELETE", "/account")


@contextmanager
def in_process(url, monkeypatch):
    from fastapi.testclient import TestClient

    monkeypatch.syspath_prepend(SOURCE)
    monkeypatch.setenv("HISTORYSTORE_URL", url)
    from chat_app.app import app

    with TestClient(app) as http:
        yield Client([http])


@pytest.fixture
def alone(monkeypatch):
    with in_process("memory://", monkeypatch) as client:
        yield client


def approval_of(reply):
    [call] = reply[-1]["message"]["tool_calls"]
    return {"call_id": call["id"], "approved": True}


def test_a_whole_visit_on_every_backend(backend, url, monkeypatch):
    with in_process(url, monkeypatch) as client:
        *pieces, stored = client.say("SECRET parcel")
        assert "".join(each["text"] for each in pieces) == stored["message"]["content"]
        client.call("PUT", f"/chats/a/ratings/{stored['id']}", {"rating": "bad"})
        client.call("POST", "/chats/a/messages/1/regenerate")
        client.call("PUT", "/chats/a/messages/0", {"text": "letter"})
        assert client.texts() == ["letter", "You said: letter"]
        for index in (0, 1):
            first, second = client.call("GET", f"/chats/a/messages/{index}/versions")
            assert (first["current"], second["current"]) == (False, True)
            client.call("POST", f"/chats/a/versions/{first['id']}")
        answer = client.messages()[1]
        assert (answer["id"], answer["notes"]["rating"]) == (stored["id"], "bad")
        assert answer["has_versions"]
        assert answer["notes"]["prompt_tokens"] > 0
        assert [each["index"] for each in client.call("GET", "/search?text=said")] == [1]
        assert client.texts(user="bob") == []
        assert client.call("DELETE", "/account") == {"chats": 1, "messages": 2}
        assert not found_in(backend.raw(url), "SECRET")


def test_renaming_and_pinning_keep_the_sidebars_order(client):
    for chat in "ab":
        client.say(f"About {chat}", chat)
    client.call("PATCH", "/chats/a", {"title": "Trip"})
    client.call("PATCH", "/chats/a", {"pinned": True})
    client.call("PATCH", "/chats/gone", {"title": "Back"}, status=[404])
    assert (client.sidebar(), client.sidebar("?pinned=true")) == (["About b", "Trip"], ["Trip"])
    assert [each["index"] for each in client.call("GET", "/search?text=trip")] == [None]


def test_tabs_at_once_take_turns_and_scroll_back(client):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(client.say, "wxyz"))
    texts, path = [], "/chats/a/messages?limit=3"
    while True:
        page = client.call("GET", path)
        texts[:0] = [each["message"]["content"] for each in page["messages"]]
        if page["older"] is None:
            break
        path = f"/chats/a/messages?limit=3&older_than={page['older']}"
    assert sorted(texts[::2]) == list("wxyz")
    assert texts[1::2] == [f"You said: {text}" for text in texts[::2]]


def test_a_retried_request_is_answered_once(client):
    requests = [
        ("POST", "/chats/a/messages", {"text": "Hi"}),
        ("POST", "/chats/a/messages/1/regenerate"),
        ("PUT", "/chats/a/messages/0", {"text": "Hello"}),
    ]
    for number, request in enumerate(requests):
        first, again = (client.call(*request, key=f"key {number}") for _ in range(2))
        assert again == first[-1:]
    assert client.texts() == ["Hello", "You said: Hello"]
    assert len(client.call("GET", "/chats/a/messages/0/versions")) == 2
    client.call("PUT", "/chats/a/messages/1", {"text": "Not mine"}, status=[400])


def test_stop_keeps_the_question_and_the_partial_reply_and_frees_the_turn(client):
    with client.open("POST", "/chats/a/messages", {"text": LONG}) as response:
        seen = "".join(each["text"] for _, each in zip(range(3), events(response), strict=False))
        client.call("PATCH", "/chats/a", {"title": "Renamed meanwhile"})
    client.say("Go on")
    question, partial, *rest = client.messages()
    assert (question["message"]["content"], partial["notes"], len(rest)) == (
        LONG,
        {"stopped": True},
        2,
    )
    assert partial["message"]["content"].startswith(seen)
    assert len(partial["message"]["content"]) < len(LONG)


def test_an_erase_during_a_reply_is_not_undone(client, on_postgres, harness):
    with client.open("POST", "/chats/a/messages", {"text": f"SECRET {LONG}"}) as response:
        stream = events(response)
        assert [next(stream)["text"] for _ in range(3)][2] == " SECRET"
        client.call("DELETE", "/account")
    client.say("New")
    assert client.texts() == ["New", "You said: New"]
    assert not found_in(harness("postgres").raw(on_postgres[2]), "SECRET")


def test_an_approval_survives_a_restart_and_runs_once(client, on_postgres):
    yes = approval_of(client.say("Please refund it"))
    client.call("POST", "/chats/a/versions/none", status=[400])  # it waits for the turn to end
    for server in on_postgres[0]:
        server.stop(signal.SIGKILL)
        server.start()
    for _ in range(2):
        client.call("POST", "/chats/a/approval", yes, key="click")
    client.call("POST", "/chats/a/approval", yes, status=[409])
    assert client.texts()[2:] == ["paid", "The refund was paid."]


def test_an_approval_is_for_the_call_that_the_user_saw(alone):
    stale = approval_of(alone.say("Refund the kettle"))
    alone.say("No, refund the whole order")
    alone.call("POST", "/chats/a/approval", stale, status=[409])
    assert "paid" not in alone.texts()


def model_down():
    return patch("chat_app.model.generate", side_effect=ConnectionError)


def test_a_late_retry_does_not_answer_the_assistant(alone):
    with model_down(), pytest.raises(ConnectionError):
        alone.say("Hi", key="lost")
    alone.say("Are you there?")
    alone.say("Hi", key="lost", status=[409])
    alone.call("POST", "/chats/a/messages/3/regenerate", status=[409])
    assert alone.texts() == ["Hi", "Are you there?", "You said: Are you there?"]


def test_a_retry_after_the_model_failed_is_answered(alone):
    alone.say("Hi")
    for number, request in enumerate(
        [("POST", "/chats/a/messages/1/regenerate"), ("POST", "/chats/a/messages", {"text": "So"})]
    ):
        with model_down(), pytest.raises(ConnectionError):
            alone.call(*request, key=f"key {number}")
        alone.call(*request, key=f"key {number}")
    assert alone.texts() == ["Hi", "You said: Hi", "So", "You said: So"]
    assert len(alone.call("GET", "/chats/a/messages/1/versions")) == 2


def test_a_reply_that_failed_midway_is_not_kept_as_stopped(alone):
    async def fail_midway(_):
        yield "You"
        raise ConnectionError

    with patch("chat_app.model.generate", fail_midway), pytest.raises(ConnectionError):
        alone.say("Hi", key="one")
    assert alone.texts() == ["Hi"]
    alone.say("Hi", key="one")
    assert alone.texts() == ["Hi", "You said: Hi"]


def test_a_reply_that_could_not_be_stored_is_not_kept_without_its_call(alone):
    from chat_app.exchange import Exchange

    save, outages = Exchange._save, [ConnectionError()]

    async def fail_once(*arguments):
        if outages:
            raise outages.pop()
        return await save(*arguments)

    with patch.object(Exchange, "_save", fail_once), pytest.raises(ConnectionError):
        alone.say("Refund it", key="one")
    assert approval_of(alone.say("Refund it", key="one"))


def test_other_text_under_a_used_key_is_refused_and_not_dropped(alone):
    alone.say("Hi", key="same")
    alone.say("Something else", key="same", status=[409])


def test_another_tab_follows_and_resumes(client):
    client.say("Hi")
    with client.open("GET", "/chats/a/events") as response:
        first = next(events(response))
    client.say("More")
    with client.open(
        "GET", "/chats/a/events", headers={"Last-Event-ID": first["cursor"]}
    ) as response:
        stream = events(response)
        second = next(stream)
        client.call("DELETE", "/chats/a")
        assert next(stream)["deleted"]
    assert [(each["start"], len(each["messages"])) for each in (first, second)] == [(0, 2), (2, 2)]
