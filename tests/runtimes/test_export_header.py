"""The exported C header compiles as C99 and as C++, and holds the words of the .hex files."""

import pytest

import maptools
from maptools.export import layout
from tests.export.subjects import HOSTILE_NAMES, case, contents, with_names
from tests.networks import ROOT
from tests.onnx_models import Model
from tests.runtimes import builds

pytestmark = pytest.mark.runtimes

C99, CPP = ("cc", "-std=c99"), ("c++", "-std=c++17", "-x", "c++")
STRICT = "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion", "-Werror"
PROGRAM = r"""
#include <stdio.h>
#include "maptools_config.h"
#include "maptools_config.h"

static void show(const char *folder, const char *file, mt_image image, uint32_t words) {
  uint32_t at;
  if (image.records) printf("@%s%s%s.hex\n", folder, *folder ? "/" : "", file);
  for (at = 0; at < image.records * image.record_words; at++)
    printf("%08lx%c", (unsigned long)image.words[at], (at + 1) % words ? ' ' : '\n');
}

int main(void) {
  const mt_place *place;
  const char *const *name, *letter;
  for (name = mt_bridge_tensors; *name; name++) {
    for (letter = *name; *letter; letter++) printf("%02x", (unsigned)(unsigned char)*letter);
    printf("\n");
  }
  OF_CHIP
  for (place = mt_place_images; place->folder; place++) {
    OF_PLACE
  }
  return mt_signed(MT_NONE) != -1 || mt_signed(0x80000000u) != INT32_MIN || mt_signed(7) != 7 ||
         (uint32_t)(place - mt_place_images) != mt_chip.words[MT_CHIP_PLACES];
}
"""


def check_header(artifact, folder, compiler=C99):
    def shown(records, where, owner):
        return "\n".join(
            f'show({where}, "{r.file}", {owner}{r.file}, MT_{r.name.upper()}_WORDS);'
            for r in records
        )

    builds.require({"cc": "gcc", "c++": "g++"})
    maptools.export(artifact, out := folder / "out")
    of_place = shown(layout.OF_ROUTER + layout.OF_TILE, "place->folder", "place->")
    text = PROGRAM.replace("OF_CHIP", shown(layout.OF_CHIP, '""', "mt_"))
    (folder / "main.c").write_text(text.replace("OF_PLACE", of_place))
    # A second file shows that the header defines nothing twice, and warns of nothing unused.
    (folder / "other.c").write_text('#include "maptools_config.h"\n')
    sources = folder / "main.c", folder / "other.c"
    builds.call(*compiler, *STRICT, "-I", out, *sources, "-o", folder / "main")
    names, *images = builds.call(folder / "main").stdout.split("@")
    printed = dict(image.split("\n", 1) for image in images)
    assert printed == {name: data.decode() for name, data in contents(out / "config").items()}
    tensors = [bridge.view.tensor.name for bridge in artifact.mapping.deployment.bridges]
    assert [bytes.fromhex(name).decode() for name in names.splitlines()] == tensors


@pytest.mark.parametrize(
    ("name", "compiler"), [("replicated", C99), ("programs", C99), ("offset", CPP)]
)
def test_the_header_holds_the_images(tmp_path, name, compiler):
    check_header(case(name)[0], tmp_path, compiler)


def test_names_stay_text(tmp_path):
    check_header(with_names(tmp_path / "m.onnx", HOSTILE_NAMES)[0], tmp_path)


def test_the_manuals_example_compiles(tmp_path):
    maptools.export(case("plain")[0], tmp_path, parts="routers")
    example = (ROOT / "docs/export.md").read_text().split("```c\n")[1].split("```")[0]
    (tmp_path / "example.c").write_text(example)
    builds.call(*C99, *STRICT, "-c", "example.c", cwd=tmp_path)


def test_a_header_without_tiles_compiles(tmp_path):
    m = Model()
    path = m.save(tmp_path / "m.onnx", m.op("Softmax", m.input([1, 4])))
    check_header(maptools.compile(path), tmp_path)
