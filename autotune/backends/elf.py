"""Reads the variables of a cubin or a shared library. Both are 64-bit ELF files."""

import struct
from typing import NamedTuple

_SYMBOL_TABLE, _OBJECT = 2, 1
_RELOCATION_TABLES = (4, 9)
_PROTECTED = 3
_SIZED, _REGISTER_COUNT, _FRAME_SIZE = 4, 0x2F, 0x11  # These are in a cubin's `.nv.info`.


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Variable(NamedTuple):
    section: int
    address: int
    size: int
    is_constant: bool
    """Whether it is `__constant__`, which the host's headers define as protected visibility."""


class Elf:
    def __init__(self, image: bytes) -> None:
        self._image = image
        start, count, names = struct.unpack_from("<Q12xHH", image, 0x28)
        rows = struct.iter_unpack("<IIQQQQIIQQ", image[start : start + 64 * count])
        self._sections = sections = [_Section(*row) for row in rows]
        self._names = [self._string(sections[names], section.name) for section in sections]
        banks = [index for index, name in enumerate(self._names) if name == ".nv.constant3"]
        table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
        symbols = struct.iter_unpack("<IBBHQQ", image[table.offset : table.offset + table.size])
        self.variables = {
            self._string(sections[table.link], name): Variable(
                section, address, size, section in banks or other == _PROTECTED
            )
            for name, info, other, section, address, size in symbols
            if info & 0xF == _OBJECT or section in banks
        }

    def contents(self, name: str) -> bytes:
        """A variable's initial bytes. A pointer to another variable reads as 1."""
        index, address, size, _ = self.variables[name]
        start = self._sections[index].offset + address - self._sections[index].address
        data = bytearray(self._image[start : start + size])
        for table in self._sections:
            # A cubin has a table for each section. A shared library has one for all, named by 0.
            if table.kind in _RELOCATION_TABLES and table.info in (0, index):
                for entry in range(table.offset, table.offset + table.size, table.entry_size):
                    place = struct.unpack_from("<Q", self._image, entry)[0] - address
                    if 0 <= place < size:
                        struct.pack_into("<Q", data, place, 1)
        return bytes(data)

    def registers_and_stack_bytes(self) -> tuple[int, int]:
        """The most that a thread takes in any of a cubin's functions."""
        most = {_REGISTER_COUNT: 0, _FRAME_SIZE: 0}
        info = self._sections[self._names.index(".nv.info")]
        offset = info.offset
        while offset < info.offset + info.size:
            form, attribute, size = struct.unpack_from("<BBH", self._image, offset)
            if attribute in most:
                _, value = struct.unpack_from("<II", self._image, offset + 4)
                most[attribute] = max(most[attribute], value)
            offset += 4 + size * (form == _SIZED)
        return most[_REGISTER_COUNT], most[_FRAME_SIZE]

    def _string(self, table: _Section, offset: int) -> str:
        start = table.offset + offset
        return self._image[start : self._image.index(0, start)].decode(errors="replace")
