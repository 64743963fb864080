// What stands for a list or a string in the structs that nanopb generates.
#pragma once

#include <stdint.h>

#define MTL_MAX_DEPTH 4

// The items stay in the file. Read them with mtl_items(), or a string with mtl_string().
typedef struct {
  uint32_t count;  // of items, or of a string's bytes
  // The rest is private. A message may occur in several pieces, so a list is found again by the
  // field numbers that lead to it from the message between `begin` and `end`.
  const struct mtl_field* field;  // null if the file lacks the field
  uint32_t begin, end, first;
  uint16_t path[MTL_MAX_DEPTH];  // ends early with a 0
} mtl_list;
