// Makes the tables from nanopb's NAME_FIELDLIST macros, so that no field number is written twice.
// A kind of field that has no macro here does not compile.
#include "schema.h"

#define JOIN(first, second) JOIN_EXPANDED(first, second)
#define JOIN_EXPANDED(first, second) first##second
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define UNWRAP(...) __VA_ARGS__

#define TYPE_MESSAGE(stem) &JOIN(stem##_MSGTYPE, _type)
#define TYPE_BOOL(stem) NULL
#define TYPE_UENUM(stem) NULL
#define TYPE_UINT32(stem) NULL
#define TYPE_UINT64(stem) NULL
#define TYPE_INT64(stem) NULL
#define TYPE_SINT32(stem) NULL
#define TYPE_FLOAT(stem) NULL
#define TYPE_DOUBLE(stem) NULL
#define TYPE_STRING(stem) NULL
#define TYPE_BYTES(stem) NULL

// clang-format off
#define ROW(M, name, stem, member, kind, number, presence, label) \
  {#name, TYPE_##kind(stem), number, offsetof(M, member), presence, sizeof(((M*)0)->member), \
   MTL_##kind, label},
// clang-format on
#define SIMPLE(M, kind, name, number, presence, label) \
  ROW(M, name, M##_##name, name, kind, number, presence, label)
#define MEMBER(M, kind, number, oneof, name, member) \
  ROW(M, name, M##_##oneof##_##name, member, kind, number, offsetof(M, which_##oneof), MTL_IN_ONEOF)

#define STATIC_SINGULAR(M, kind, name, number) SIMPLE(M, kind, name, number, 0, MTL_PLAIN)
#define STATIC_OPTIONAL(M, kind, name, number) \
  SIMPLE(M, kind, name, number, offsetof(M, has_##name), MTL_FLAGGED)
#define STATIC_ONEOF(M, kind, names, number) APPLY(MEMBER, M, kind, number, UNWRAP names)
#define CALLBACK_SINGULAR STATIC_SINGULAR
#define CALLBACK_OPTIONAL STATIC_SINGULAR
#define CALLBACK_ONEOF STATIC_ONEOF
#define CALLBACK_REPEATED(M, kind, name, number) SIMPLE(M, kind, name, number, 0, MTL_REPEATED)
#define FIELD(M, storage, label, kind, name, number) storage##_##label(M, kind, name, number)

#define DEFINE_TYPE(name)                                                                      \
  static const mtl_field name##_fields[] = {mtl_##name##_FIELDLIST(FIELD, mtl_##name)};        \
  const mtl_type mtl_##name##_type = {name##_fields, sizeof name##_fields / sizeof(mtl_field), \
                                      sizeof(mtl_##name)};
MTL_MESSAGES(DEFINE_TYPE)
