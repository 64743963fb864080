#include "error.h"

#include <string.h>

static void append_char(mtl_error* error, char letter) {
  const size_t length = strlen(error->field);
  if (length + 1 >= sizeof error->field) return;
  error->field[length] = letter;
  error->field[length + 1] = 0;
}

static void append(mtl_error* error, const char* name, uint32_t index) {
  if (error->field[0] && name[0]) append_char(error, '.');
  for (; *name; ++name) {
    if (*name != '#') {
      append_char(error, *name);
      continue;
    }
    uint32_t unit = 1;
    while (index / unit >= 10) unit *= 10;
    for (; unit; unit /= 10) append_char(error, (char)('0' + index / unit % 10));
  }
}

void mtl_scope(mtl_loader* l, const char* scope, uint32_t index) {
  l->scope = scope;
  l->scope_index = index;
}

bool mtl_fail(mtl_loader* l, mtl_status status, const char* field) {
  if (!mtl_ok(l)) return false;
  l->error.status = status;
  if (l->scope) append(&l->error, l->scope, l->scope_index);
  append(&l->error, field, l->item_index);
  return false;
}

void mtl_enclose_error(mtl_loader* l, const char* name) {
  char* field = l->error.field;
  const size_t length = strlen(name), rest = strlen(field);
  if (length + rest + 2 > sizeof l->error.field) return;
  memmove(field + length + 1, field, rest + 1);
  memcpy(field, name, length);
  field[length] = rest ? '.' : '\0';
}

const char* mtl_status_name(mtl_status status) {
#define NAME(value) \
  case value:       \
    return #value
  switch (status) {
    NAME(MTL_OK);
    NAME(MTL_ERROR_ARGUMENT);
    NAME(MTL_ERROR_READ);
    NAME(MTL_ERROR_HASH);
    NAME(MTL_ERROR_DRIVER);
    NAME(MTL_ERROR_WORKSPACE);
    NAME(MTL_ERROR_LIMIT);
    NAME(MTL_ERROR_MALFORMED);
    NAME(MTL_ERROR_VERSION);
    NAME(MTL_ERROR_FEATURE);
    NAME(MTL_ERROR_MISSING);
    NAME(MTL_ERROR_WEIGHTS);
    NAME(MTL_ERROR_DIGEST);
    NAME(MTL_ERROR_INVALID);
  }
  return "unknown";
}
