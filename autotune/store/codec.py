"""A cache file's bytes, to and from `Results`. Keys that this version does not know are kept."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from autotune.contract import Device
from autotune.store.files import DamagedFile, StoreError, read_limited, write_file
from autotune.store.migrations import renamed_entry
from autotune.store.records import UNKNOWN_KEYS, Entry, Peaks, builtin
from autotune.store.results import Results

FORMAT = 1

Document = dict[str, Any]

_ENTRY_KEYS = frozenset(Entry.__struct_encode_fields__) - {UNKNOWN_KEYS}
_PART_KEYS = {
    "device": frozenset(field.name for field in dataclasses.fields(Device)),
    "peaks": frozenset(Peaks.__struct_fields__),
}


class _Header(msgspec.Struct):
    format: int


class _File(_Header):
    device: Device
    entries: msgspec.Raw
    peaks: Peaks | None = None


def read_results(path: Path) -> Results:
    return decode_results(read_limited(path), path)


def write_results(path: Path, results: Results) -> None:
    write_file(path, encode_results(results, path))


def decode_results(content: bytes, path: Path) -> Results:
    with decoding(path):
        text = content.decode("utf-8-sig")
        parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        document: Document = {
            key: part if key == "entries" else msgspec.json.decode(part)
            for key, part in parts.items()
        }
        require_format(document, FORMAT, path)
        file = msgspec.convert(document, _File)
        entries = list(map(renamed_entry, _entries(file.entries)))
        results = Results(device=file.device, peaks=file.peaks, entries=entries)
    inner = {part: _rest(document.get(part) or {}, keys) for part, keys in _PART_KEYS.items()}
    results.unknown = _rest(document, frozenset(_File.__struct_fields__))
    results.unknown |= {part: rest for part, rest in inner.items() if rest}
    return results


def encode_results(results: Results, path: Path) -> bytes:
    """The bytes for `path`, which are sure to read back: one NaN must not cost the whole file."""
    document: Document = {
        "format": FORMAT,
        "device": dataclasses.asdict(results.device),
        "peaks": results.peaks and _builtins(results.peaks),
        "entries": [],
    }
    del document["device"]["alignment"]  # The alignment belongs to a call.
    for key, value in results.unknown.items():
        if key not in _PART_KEYS:
            document[key] = value
        elif document[key]:
            document[key] |= value
    outline = formatted(document)
    try:
        msgspec.json.decode(outline, type=_File)
        texts = results.texts(_text)
    except msgspec.DecodeError as error:
        raise StoreError(f"cannot write {path}: {error}") from None
    before, opening, after = outline.partition(b'\n  "entries": [')
    if not texts:
        return outline + b"\n"
    texts[0] = before + opening + texts[0]
    texts[-1] += b"\n  " + after + b"\n"
    return b",".join(texts)


def entry_document(entry: Entry) -> Document:
    """An entry as it stands in a file."""
    document = _builtins(entry)
    unknown: Document = document.pop(UNKNOWN_KEYS, {})
    return document | unknown


def formatted(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document, enc_hook=builtin))


def require_format(document: object, newest: int, path: Path) -> None:
    if (version := msgspec.convert(document, _Header).format) > newest:
        raise StoreError(f"{path} has format {version}, so it needs a newer autotune")


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Report content that cannot be decoded as a `DamagedFile`."""
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: {error}") from error


def _entries(text: msgspec.Raw) -> list[Entry]:
    try:
        return msgspec.json.decode(text, type=list[Entry])
    except msgspec.ValidationError:  # Either an entry has unknown keys, or this fails again.
        documents = msgspec.json.decode(text, type=list[Document])
        return msgspec.convert(list(map(_with_unknown_keys_apart, documents)), list[Entry])


def _with_unknown_keys_apart(document: Document) -> Document:
    known = {key: value for key, value in document.items() if key in _ENTRY_KEYS}
    return known | {UNKNOWN_KEYS: _rest(document, _ENTRY_KEYS)}


def _text(entry: Entry) -> bytes:
    text = b"\n" + formatted(entry_document(entry))
    _entries(msgspec.Raw(b"[%b]" % text))  # This raises unless the text reads back.
    return text.replace(b"\n", b"\n    ")


def _builtins(record: msgspec.Struct) -> Document:
    document: Document = msgspec.to_builtins(record, enc_hook=builtin, order="deterministic")
    return document


def _rest(document: Document, known: frozenset[str]) -> Document:
    return {key: value for key, value in document.items() if key not in known}
