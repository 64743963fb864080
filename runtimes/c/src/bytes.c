#include "bytes.h"

#include <string.h>

#define NO_LINE UINT32_MAX

void mtl_clear_cache(mtl_loader* l) {
  for (uint8_t line = 0; line < MTL_CACHE_LINES; ++line) {
    l->line_offsets[line] = NO_LINE;
    l->line_order[line] = line;
  }
}

// Moves the line that starts at `start` to the front, in place of the oldest if it is new.
static bool fetch(mtl_loader* l, uint32_t start) {
  size_t age = 0;
  while (age < MTL_CACHE_LINES - 1 && l->line_offsets[l->line_order[age]] != start) ++age;
  const uint8_t line = l->line_order[age];
  for (; age > 0; --age) l->line_order[age] = l->line_order[age - 1];
  l->line_order[0] = line;
  if (l->line_offsets[line] == start) return true;

  const mtl_file* file = &l->options.artifact;
  const uint32_t left = (uint32_t)file->size - start;
  const uint32_t count = left < MTL_LINE_BYTES ? left : MTL_LINE_BYTES;
  l->line_offsets[line] = NO_LINE;
  NEED_AS(MTL_ERROR_READ, file->read(file->context, start, l->lines[line], count) == 0, "");
  l->line_offsets[line] = start;
  return true;
}

uint8_t mtl_byte(mtl_loader* l, uint32_t offset) {
  if (offset >= l->options.artifact.size) mtl_fail(l, MTL_ERROR_ARGUMENT, "");
  if (!mtl_ok(l)) return 0;
  const uint32_t within = offset % MTL_LINE_BYTES, start = offset - within;
  if (l->line_offsets[l->line_order[0]] != start && !fetch(l, start)) return 0;
  return ((const uint8_t*)l->lines[l->line_order[0]])[within];
}

// FNV-1a. It only saves comparisons.
uint32_t mtl_hash_string(mtl_loader* l, const mtl_list* string) {
  uint32_t hash = 2166136261u;
  for (uint32_t at = 0; at < string->count; ++at) {
    hash = (hash ^ mtl_byte(l, string->begin + at)) * 16777619u;
  }
  return hash;
}

bool mtl_same_strings(mtl_loader* l, const mtl_list* first, const mtl_list* second) {
  TRY(first->count == second->count);
  for (uint32_t at = 0; at < first->count; ++at) {
    TRY(mtl_byte(l, first->begin + at) == mtl_byte(l, second->begin + at));
  }
  return mtl_ok(l);
}

bool mtl_string_is(mtl_loader* l, const mtl_list* string, const char* text) {
  TRY(string->count == strlen(text));
  for (uint32_t at = 0; at < string->count; ++at) {
    TRY(mtl_byte(l, string->begin + at) == (uint8_t)text[at]);
  }
  return mtl_ok(l);
}

bool mtl_string(mtl_loader* l, const mtl_list* string, char* text, size_t size) {
  if (size > 0) text[0] = 0;
  NEED_AS(MTL_ERROR_ARGUMENT, string->count < size, "size");
  for (uint32_t at = 0; at < string->count; ++at) text[at] = (char)mtl_byte(l, string->begin + at);
  text[string->count] = 0;
  return mtl_ok(l);
}
