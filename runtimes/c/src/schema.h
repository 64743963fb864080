// Where each field of a message lies in its struct.
#pragma once

#include "maptools/loader.h"
#include "messages.h"

// The types by nanopb's names. Those up to MTL_SINT32 are varints.
enum {
  MTL_BOOL,
  MTL_UENUM,
  MTL_UINT32,
  MTL_UINT64,
  MTL_INT64,
  MTL_SINT32,
  MTL_FLOAT,
  MTL_DOUBLE,
  MTL_STRING,
  MTL_BYTES = MTL_STRING,
  MTL_MESSAGE
};

enum { MTL_PLAIN, MTL_FLAGGED, MTL_IN_ONEOF, MTL_REPEATED };

typedef struct mtl_field {
  const char* name;
  const struct mtl_type* type;  // of a message
  uint16_t number, offset;
  uint16_t presence;  // the offset of has_NAME or which_ONEOF
  uint16_t size;      // of the member
  uint8_t kind, label;
} mtl_field;

typedef struct mtl_type {
  const mtl_field* fields;  // by rising number
  uint16_t count, size;
} mtl_type;

#define MTL_DECLARE_TYPE(name) extern const mtl_type mtl_##name##_type;
MTL_MESSAGES(MTL_DECLARE_TYPE)
