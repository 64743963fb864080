"""The C header, which holds the config's images, and the Verilog header, which names fields."""

import string
from collections.abc import Iterator, Mapping, Sequence

from maptools.core.tensors import Array
from maptools.export import layout
from maptools.export.layout import Images, Place, Record

_OF_PLACE = *layout.OF_ROUTER, *layout.OF_TILE
_PLAIN = frozenset((string.ascii_letters + string.digits + " _.:-").encode())
# C99 promises no longer string, and no longer line.
_LONGEST_STRING = 4095
_WORDS_A_LINE, _LETTERS_A_LINE = 8, 20

_C_START = """\
/* Written by `maptools export`. Its manual, docs/export.md, describes every field. */
#ifndef MAPTOOLS_CONFIG_H
#define MAPTOOLS_CONFIG_H

#include <stddef.h>
#include <stdint.h>

/* The words of the .hex file of the same name. Without such a file, it has no records. */
typedef struct {
  const uint32_t *words;
  uint32_t records;
  uint32_t record_words;
} mt_image;

/* Reads a word in two's complement. */
static inline int32_t mt_signed(uint32_t word) {
  return word >> 31 ? -(int32_t)~word - 1 : (int32_t)word;
}

#define MT_NONE 0xffffffffu"""


def verilog_header() -> Iterator[str]:
    yield "// Written by `maptools export`: the index of each field. Include it inside a module."
    for group in layout.constants():
        yield ""
        yield from (f"localparam {name} = {value};" for name, value in group)


def c_header(
    chip: Images, places: Mapping[Place, Images], tensors: Sequence[str], parts: Sequence[str]
) -> Iterator[str]:
    """`tensors` has the name of each bridge's. Nothing else comes from the model's text."""
    yield _C_START
    yield "\n/* A part that was not exported has no records here. */"
    for part in ("routers", "tiles"):
        yield f"#define MT_HAS_{part.upper()} {int(part in parts)}"
    for group in layout.constants():
        yield "\nenum {"
        yield from (f"  {name} = {value}," for name, value in group)
        yield "};"
    yield "\ntypedef struct {\n  const char *folder;"
    yield from (f"  mt_image {record.file};" for record in _OF_PLACE)
    yield "} mt_place;\n"

    for record, words in chip.items():
        yield from _array(f"mt_{record.file}_words", words)
        yield f"static const mt_image mt_{record.file} = {_image('mt', record, chip)};\n"
    for place, images in places.items():
        for record, words in images.items():
            yield from _array(f"mt_{place}_{record.file}_words", words)
    yield "\n/* In the order of mt_places, and then one whose folder is NULL. */"
    yield "static const mt_place mt_place_images[] = {"
    for place, images in places.items():
        yield f'  {{"{place}",'
        yield from (f"   {_image(f'mt_{place}', record, images)}," for record in _OF_PLACE)
        yield "  },"
    yield f"  {{NULL, {', '.join(['{NULL, 0, 0}'] * len(_OF_PLACE))}}},\n}};\n"

    for number, name in enumerate(tensors):
        yield f"static const char mt_tensor_{number}[] =\n{_string(name)};"
    yield "/* The tensor of each bridge, in UTF-8, and then NULL. */"
    yield "static const char *const mt_bridge_tensors[] = {"
    yield from (f"  mt_tensor_{number}," for number in range(len(tensors)))
    yield "  NULL,\n};\n\n#endif"


def _array(name: str, words: Array) -> Iterator[str]:
    if words.size:
        yield f"static const uint32_t {name}[] = {{"
        texts = [f"0x{word:x}," for word in words.astype("u4").ravel().tolist()]
        yield from ("  " + " ".join(line) for line in _cut(texts, _WORDS_A_LINE))
        yield "};"


def _image(prefix: str, record: Record, images: Images) -> str:
    count = len(images.get(record, ()))
    words = f"{prefix}_{record.file}_words" if count else "NULL"
    return f"{{{words}, {count}, {len(record.fields)}}}"


def _string(text: str) -> str:
    """Escape every byte that could end the string or a comment, or be part of a trigraph."""
    letters = [chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in text.encode()]
    if len(letters) > _LONGEST_STRING:
        lines = _cut([f"'{letter}'," for letter in letters], _WORDS_A_LINE)
        return "  {" + "\n   ".join(map(" ".join, lines)) + " 0}"
    return "\n".join(f'  "{"".join(line)}"' for line in _cut(letters or [""], _LETTERS_A_LINE))


def _cut(items: list[str], length: int) -> Iterator[list[str]]:
    return (items[first : first + length] for first in range(0, len(items), length))
