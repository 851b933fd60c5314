import gc
import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests import backends

# Nothing under test may reach past loopback, or find real credentials.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    DO_NOT_TRACK="1",
    NO_GCE_CHECK="true",
)
if "HISTORYSTORE_TEST_S3_URL" not in os.environ:
    os.environ.update(
        AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1"
    )


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=backends.NAMES,
        help="give tests that run on every backend only this one (repeatable)",
    )


def pytest_generate_tests(metafunc):
    if "backend_name" in metafunc.fixturenames:
        metafunc.parametrize("backend_name", metafunc.config.option.backend or backends.NAMES)


def pytest_collection_finish():
    # The frameworks' modules hold millions of objects, which each full collection would visit.
    gc.freeze()


@pytest.fixture(scope="session")
def harness():
    """`harness(name)` starts a backend on first use, and it runs until the session ends."""
    with ExitStack() as started:
        yield cache(lambda name: started.enter_context(backends.running(name)))


@pytest.fixture
def backend(harness, backend_name):
    """Each backend's harness in turn."""
    return harness(backend_name)


@pytest.fixture
def url(backend):
    """The URL of an empty store on each backend in turn."""
    return backend.fresh_url()
