// Protobuf's wire format. nanopb's own decoder reads a stream once from start to end, whereas the
// checks must return to lists that are too long to keep.
#pragma once

#include "error.h"
#include "schema.h"

// That all known fields parse, also those in lists.
bool mtl_validate(mtl_loader* l, const mtl_type* type, uint32_t begin, uint32_t end);

bool mtl_decode(mtl_loader* l, const mtl_type* type, uint32_t begin, uint32_t end, void* message);

// Runs the following statement for each item, with `item` and `item##_cursor` declared.
#define FOR_EACH(type, item, list)                  \
  type item;                                        \
  mtl_cursor item##_cursor = mtl_items(l, &(list)); \
  while (MTL_NEXT(&item##_cursor, &item))

// Of the item that mtl_next gave last.
static inline uint32_t mtl_index(const mtl_cursor* cursor) {
  return cursor->list->count - cursor->left - 1;
}
