"""The checks beyond `pytest`. CONTRIBUTING.md says when to run which."""

from __future__ import annotations

import re
import shutil
import tomllib
from pathlib import Path
from typing import Any

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["lint", "types", "wheels", "example"]

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
BACKENDS = sorted(path.parent.name for path in Path("tests/backends").glob("*/harness.py"))
PROJECTS = [*sorted(Path("packages").iterdir()), Path("conformance")]
CORE = Path("packages/core")
WITHOUT_HARNESS = "--ignore=tests/moving/test_pydantic_ai.py"


def _declared(project: Path) -> dict[str, Any]:
    declared: dict[str, Any] = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    return declared


def _with_dependencies(project: Path) -> set[Path]:
    """A distribution of ours, and all the others of ours that it needs."""
    names = {re.split("[^a-z0-9-]", each)[0] for each in _declared(project)["dependencies"]}
    needed = [each for each in PROJECTS if _declared(each)["name"] in names]
    return {project}.union(*map(_with_dependencies, needed))


def _install_all(session: nox.Session, *options: str) -> None:
    """Install every distribution as its users would get it, and the test tools."""
    paths = [f"./{project}" for project in PROJECTS]
    session.install("--no-sources", *options, *paths, "--group", "test")


def _build(session: nox.Session, *projects: Path) -> dict[Path, str]:
    """Build each wheel from its source distribution, and return their paths."""
    folder = Path(session.create_tmp(), "dist")
    shutil.rmtree(folder, ignore_errors=True)
    for project in projects:
        session.run("uv", "build", "-q", project, "-o", folder / project.name, external=True)
    return {project: str(next((folder / project.name).glob("*.whl"))) for project in projects}


@nox.session(python=PYTHONS)
@nox.parametrize("backend", BACKENDS)
def tests(session: nox.Session, backend: str) -> None:
    """One backend on one Python. "memory" also has the tests that belong to no backend."""
    _install_all(session, "--group", "harness")
    if backend == "memory":
        paths = ["--ignore-glob=tests/backends/*"]
    else:
        paths = ["tests/test_conformance.py", "tests/core", f"tests/backends/{backend}"]
        paths += ["tests/format/test_samples.py"]
    for chosen in [], ["-m", "slow"]:
        session.run("pytest", "-q", "--backend", backend, *chosen, *paths, *session.posargs)


@nox.session(python=PYTHONS[0])
def lowest(session: nox.Session) -> None:
    """The oldest Python, with the oldest version that we allow of each dependency."""
    floors = [f"--requirements={project}/pyproject.toml" for project in PROJECTS]
    _install_all(session, "--resolution=lowest-direct", *floors)
    session.run("pytest", "-q", "-n", "auto", WITHOUT_HARNESS, *session.posargs)


@nox.session(python=PYTHONS[-1])
def newest(session: nox.Session) -> None:
    """The newest Python, with the newest version of each dependency."""
    _install_all(session, "--upgrade")
    session.run("pytest", "-q", "-n", "auto", WITHOUT_HARNESS, *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """The tests that would take the quick ones past five minutes."""
    _install_all(session)
    session.run("pytest", "-q", "-n", "3", "-m", "slow", WITHOUT_HARNESS, *session.posargs)


@nox.session
def extended(session: nox.Session) -> None:
    """The tests that need a large server set-up or much data, such as a sharded MongoDB."""
    _install_all(session)
    session.run("pytest", "-m", "extended", *session.posargs)


@nox.session
def peers(session: nox.Session) -> None:
    """Moving in from Agent Framework's Redis provider, which needs an older redis-py."""
    _install_all(session, "agent-framework-redis==1.0.0b261215")
    session.run("pytest", "-q", "-m", "peers", "tests/moving", *session.posargs)


@nox.session
def pgbouncer(session: nox.Session) -> None:
    """Postgres behind PgBouncer, which must be installed."""
    _install_all(session)
    session.run("pytest", "-q", "-m", "pgbouncer", "tests/backends/postgres", *session.posargs)


@nox.session
def release(session: nox.Session) -> None:
    """0.1.0 beside this release on one store, and its programs on this release."""
    _install_all(session)
    session.run("pytest", "-q", "-m", "release", *session.posargs)


@nox.session
def browser(session: nox.Session) -> None:
    """The viewer in Chromium, which must be installed."""
    _install_all(session, "--group", "browser")
    session.run("pytest", "-q", "-m", "browser", "tests/viewer", *session.posargs)


@nox.session
def faults(session: nox.Session) -> None:
    """Thousands of writes to each backend while connections, writers and servers fail."""
    _install_all(session)
    session.run("pytest", "-m", "faults", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """The examples in the docs."""
    _install_all(session)
    session.run("pytest", "-q", "tests/test_docs.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    session.install("--group", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    _install_all(session, "--group", "dev")
    session.run("mypy")
    examples = map(str, Path("examples").glob("*.py"))
    session.run("mypy", "--allow-untyped-defs", "--allow-untyped-calls", *examples)
    session.run("pyright")
    session.run("lint-imports", "--no-cache")


@nox.session
def wheels(session: nox.Session) -> None:
    """Each wheel installs and imports with only its own dependencies beside it."""
    built = _build(session, *PROJECTS)
    for project in built:
        wheels = [f"--with={built[each]}" for each in _with_dependencies(project)]
        alone = ["uv", "run", "-q", "--isolated", "--no-project", "--refresh", *wheels]
        session.run(*alone, "tests/wheel_check.py", _declared(project)["name"], external=True)


@nox.session
def example(session: nox.Session) -> None:
    """The example backends build, install and conform, as a stranger's would."""
    examples = sorted(Path("examples").glob("*-backend"))
    built = _build(session, CORE, Path("conformance"), *examples)
    session.install(*built.values(), "--group", "test")
    for example in examples:
        session.run("pytest", "-q", example, *session.posargs)


@nox.session(python=False)
def workflow(session: nox.Session) -> None:
    """Check the GitHub Actions workflow."""
    install = "from tests.support.programs import conda_bin; print(conda_bin('actionlint'))"
    folder = session.run("uv", "run", "-q", "python", "-c", install, silent=True)
    session.run(f"{str(folder).splitlines()[-1]}/actionlint")


@nox.session
def bench(session: nox.Session) -> None:
    """`nox -s bench -- [NAME] [options]` runs benchmarks/NAME.py, by default speed.py."""
    _install_all(session, "--requirements=benchmarks/requirements.txt")
    named = bool(session.posargs) and not session.posargs[0].startswith("-")
    name, *options = session.posargs if named else ["speed", *session.posargs]
    session.run("python", "-m", f"benchmarks.{name}", *options)
