// Failing. Internal functions return false once loader->error is set, and the first error stays.
#pragma once

#include "maptools/loader.h"

// Names what the following errors are about. A '#' in it stands for `index`.
void mtl_scope(mtl_loader* l, const char* scope, uint32_t index);

// `field` lies within the scope, and a '#' in it stands for l->item_index. Returns false.
bool mtl_fail(mtl_loader* l, mtl_status status, const char* field);

// Puts the name of an enclosing field before that of the error.
void mtl_enclose_error(mtl_loader* l, const char* name);

// A failed read ends a loop as its last item does, so a function with a loop returns this.
static inline bool mtl_ok(const mtl_loader* l) { return l->error.status == MTL_OK; }

#define TRY(call)              \
  do {                         \
    if (!(call)) return false; \
  } while (0)

#define NEED_AS(status, condition, field)                \
  do {                                                   \
    if (!(condition)) return mtl_fail(l, status, field); \
  } while (0)

#define NEED(condition, field) NEED_AS(MTL_ERROR_INVALID, condition, field)
