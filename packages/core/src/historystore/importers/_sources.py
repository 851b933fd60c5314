"""Find the files in a source, which is a file, a folder or a zip, and open each as text.

Nothing is unpacked to disk, so the names in a zip are only ever labels.
"""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from ..errors import InvalidInputError
from ._streams import (
    GZIP,
    Metered,
    Source,
    StreamError,
    buffered,
    check_growth,
    explained,
    made_seekable,
    unpacked,
)

_ZIP = b"PK\x03\x04", b"PK\x05\x06"
_OTHER_PACKING = (*_ZIP, GZIP, b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!")
_SQLITE = b"SQLite format 3\0"
_TAR_MARK, _TAR_MARK_AT = (b"ustar\x00", b"ustar  \x00"), 257
_WANTED = re.compile(r".*\.((json|jsonl|ndjson)(\.gz)?|zip)", re.IGNORECASE | re.DOTALL)
# ChatGPT and Claude put the account, feedback and uploads beside the conversations.
_EXPORT_LOG = re.compile(r"conversations(-\d+)?\.json")
_EXPORT_MARKS = frozenset({"chat.html", "user.json", "users.json"})
_UNPACK = "Unpack it, and import the JSON."


class File(NamedTuple):
    name: str
    """Its own name, or "" for a stream that has none."""
    within: str | None
    """Its path in the folder or the zip, if it is in one."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def files(source: Source) -> Generator[File, None, None]:
    """Each file is good until the next one is asked for."""
    with explained():
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):
            for name in _chosen(_walk(source), "folder"):
                yield from _in_folder(Path(source, name), name)
            return
        with buffered(source) as binary:
            if binary.peek(4).startswith(_ZIP):
                yield from _in_zip(binary, "")
            else:
                yield File(_name_of(source), None, partial(unpacked, binary))


@contextmanager
def text_of(file: File) -> Iterator[IO[str]]:
    with explained(), file.open() as opened, buffered(opened) as binary:
        start = binary.peek(512)
        if start.startswith(_OTHER_PACKING) or start.startswith(_TAR_MARK, _TAR_MARK_AT):
            raise StreamError(f"It is packed twice, or with neither zip nor gzip. {_UNPACK}")
        if start.startswith(_SQLITE):
            raise StreamError(
                "It is a SQLite database, not JSON. To move in from a framework's own store, use "
                "historystore import --from FRAMEWORK."
            )
        text = io.TextIOWrapper(binary, json.detect_encoding(start[:4]), "surrogateescape")
        try:
            yield text
        finally:
            text.detach()


@contextmanager
def rereadable(source: Source) -> Iterator[Callable[[], Source]]:
    """Yield a function that gives the source from its start. A pipe is copied to disk for that."""
    if isinstance(source, str | os.PathLike) and (os.path.isfile(source) or os.path.isdir(source)):
        yield lambda: source
        return
    with ExitStack() as stack:
        with explained():
            file = stack.enter_context(buffered(source))
            seekable = stack.enter_context(made_seekable(file))
        start = seekable.tell()

        def rewound() -> Source:
            seekable.seek(start)
            return seekable

        yield rewound


def _name_of(source: Source) -> str:
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return Path(path).name if isinstance(path, str | os.PathLike) and os.path.isfile(path) else ""


def _walk(folder: str | os.PathLike[str]) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [each for each in folders if not each.startswith(".")]
        paths = (Path(parent, name) for name in names)
        yield from (path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _chosen(names: Iterable[str], container: str) -> list[str]:
    """Of the paths in a folder or a zip, those that may hold conversations."""
    paths = {name: PurePosixPath(name.replace("\\", "/")) for name in names}
    exports = {path.parent for path in paths.values() if _EXPORT_LOG.fullmatch(path.name)}
    exports &= {path.parent for path in paths.values() if path.name in _EXPORT_MARKS}

    def is_wanted(path: PurePosixPath) -> bool:
        if any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts):
            return False
        return bool(
            (_WANTED if exports.isdisjoint(path.parents) else _EXPORT_LOG).fullmatch(path.name)
        )

    if chosen := sorted(name for name, path in paths.items() if is_wanted(path)):
        return chosen
    raise InvalidInputError(f"The {container} holds no .json, .jsonl or .ndjson file.")


def _in_folder(path: Path, name: str) -> Iterator[File]:
    if path.suffix.lower() != ".zip":
        yield File(path.name, name, partial(unpacked, path))
        return
    try:
        with explained(), open(path, "rb") as file:
            yield from _in_zip(file, f"{name}/")
    except InvalidInputError as error:  # the folder's other files are still read
        yield File(path.name, name, partial(_refuse, str(error)))


def _refuse(reason: str) -> Any:
    raise StreamError(reason)


def _in_zip(file: IO[bytes], prefix: str) -> Iterator[File]:
    import zipfile

    @contextmanager
    def member(info: zipfile.ZipInfo) -> Iterator[Any]:
        # zipfile puts no bound on what one read of the other methods unpacks.
        if info.flag_bits & 1 or info.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise StreamError(f"It has a password, or is not packed with deflate. {_UNPACK}")
        with opening():
            opened = archive.open(info)
        with opened:
            yield Metered(opened, damage=zipfile.BadZipFile)

    @contextmanager
    def opening() -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise StreamError("The zip is damaged, or was cut short.") from error

    with ExitStack() as stack:
        seekable = stack.enter_context(made_seekable(file))
        size = seekable.seek(0, os.SEEK_END)
        with opening():
            archive = stack.enter_context(zipfile.ZipFile(seekable))
        infos = [each for each in archive.infolist() if each.filename and not each.is_dir()]
        chosen = set(_chosen((each.filename for each in infos), "zip"))
        infos = [each for each in infos if each.filename in chosen]
        # zipfile stops at the size that a member declares, so a false one gains nothing.
        check_growth(size, sum(each.file_size for each in infos))
        for info in sorted(infos, key=lambda each: each.filename):
            name = PurePosixPath(info.filename.replace("\\", "/")).name
            yield File(name, prefix + info.filename, partial(member, info))
