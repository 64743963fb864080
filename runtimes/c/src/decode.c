#include "decode.h"

#include <string.h>

#include "bytes.h"

enum { WIRE_VARINT, WIRE_64, WIRE_LENGTH, WIRE_GROUP, WIRE_GROUP_END, WIRE_32 };

// One occurrence of a field.
typedef struct {
  uint32_t number, wire;
  uint32_t start;       // of its tag
  uint32_t begin, end;  // of its value, without a length
} entry;

static bool malformed(mtl_loader* l, uint32_t offset) {
  if (mtl_ok(l)) l->error.offset = offset;
  return mtl_fail(l, MTL_ERROR_MALFORMED, "");
}

static bool read_varint(mtl_loader* l, uint32_t* at, uint32_t end, uint64_t* value) {
  *value = 0;
  for (unsigned shift = 0; shift < 64 && *at < end; shift += 7) {
    const uint8_t byte = mtl_byte(l, (*at)++);
    if (shift == 63 && byte > 1) break;
    *value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return mtl_ok(l);
  }
  return malformed(l, *at);
}

static bool read_flat_entry(mtl_loader* l, uint32_t at, uint32_t end, entry* e) {
  uint64_t tag, size = 0;
  e->start = at;
  TRY(read_varint(l, &at, end, &tag));
  if (tag < 8 || tag > UINT32_MAX || (tag & 7) > WIRE_32) return malformed(l, e->start);
  e->number = (uint32_t)tag >> 3;
  e->wire = tag & 7;
  if (e->wire == WIRE_LENGTH) TRY(read_varint(l, &at, end, &size));
  e->begin = at;
  if (e->wire == WIRE_VARINT) TRY(read_varint(l, &at, end, &tag));
  if (e->wire == WIRE_64) size = 8;
  if (e->wire == WIRE_32) size = 4;
  if (size > end - at) return malformed(l, e->start);
  e->end = at + (uint32_t)size;
  return true;
}

// A group, which only an unknown field can be, makes one entry.
static bool read_entry(mtl_loader* l, uint32_t at, uint32_t end, entry* e) {
  TRY(read_flat_entry(l, at, end, e));
  if (e->wire == WIRE_GROUP_END) return malformed(l, at);
  for (uint32_t open = e->wire == WIRE_GROUP; open > 0;) {
    entry inner;
    TRY(read_flat_entry(l, e->end, end, &inner));
    e->end = inner.end;
    if (inner.wire == WIRE_GROUP) ++open;
    if (inner.wire == WIRE_GROUP_END) --open;
    if (open == 0 && inner.number != e->number) return malformed(l, inner.start);
  }
  return true;
}

static const mtl_field* find_field(const mtl_type* type, uint32_t number) {
  for (size_t index = 0; index < type->count; ++index) {
    if (type->fields[index].number == number) return &type->fields[index];
  }
  return NULL;
}

static bool is_scalar(const mtl_field* field) { return field->kind < MTL_STRING; }

// Protobuf would skip a known field of another wire type, but that can only be damage.
static bool check_wire(mtl_loader* l, const mtl_field* field, const entry* e) {
  const uint32_t wire = field->kind <= MTL_SINT32   ? WIRE_VARINT
                        : field->kind == MTL_FLOAT  ? WIRE_32
                        : field->kind == MTL_DOUBLE ? WIRE_64
                                                    : WIRE_LENGTH;
  const bool is_packed = field->label == MTL_REPEATED && e->wire == WIRE_LENGTH;
  return e->wire == wire || is_packed || malformed(l, e->start);
}

// Gives the bits of the value as its C type holds them. No value is cut to fit.
static bool read_scalar(mtl_loader* l, const mtl_field* field, uint32_t* at, uint32_t end,
                        uint64_t* bits) {
  const uint32_t start = *at;
  if (field->kind > MTL_SINT32) {
    const uint32_t size = field->kind == MTL_FLOAT ? 4 : 8;
    *bits = 0;
    if (size > end - start) return malformed(l, start);
    for (uint32_t byte = size; byte-- > 0;) *bits = *bits << 8 | mtl_byte(l, start + byte);
    *at += size;
    return mtl_ok(l);
  }
  TRY(read_varint(l, at, end, bits));
  if (field->kind == MTL_UINT64 || field->kind == MTL_INT64) return true;
  // On Arm an enum has one byte.
  if (*bits > (field->kind == MTL_UENUM ? INT8_MAX : UINT32_MAX)) return malformed(l, start);
  if (field->kind == MTL_BOOL) *bits = *bits != 0;
  if (field->kind == MTL_SINT32) *bits = *bits >> 1 ^ (0 - (*bits & 1));
  return true;
}

static void store(void* member, size_t size, uint64_t bits) {
  const uint8_t one = (uint8_t)bits;
  const uint16_t two = (uint16_t)bits;
  const uint32_t four = (uint32_t)bits;
  if (size == 1) memcpy(member, &one, 1);
  if (size == 2) memcpy(member, &two, 2);
  if (size == 4) memcpy(member, &four, 4);
  if (size == 8) memcpy(member, &bits, 8);
}

static void store_string(mtl_list* string, const mtl_field* field, const entry* e) {
  *string = (mtl_list){.count = e->end - e->begin, .field = field, .begin = e->begin};
}

// Adds the items of an entry to `count`.
static bool count_items(mtl_loader* l, const mtl_field* field, const entry* e, uint32_t* count) {
  uint64_t bits;
  if (!is_scalar(field)) ++*count;
  for (uint32_t at = e->begin; is_scalar(field) && at < e->end; ++*count) {
    TRY(read_scalar(l, field, &at, e->end, &bits));
  }
  return true;
}

// No message holds itself, so the schema bounds this recursion and that of merge().
bool mtl_validate(mtl_loader* l, const mtl_type* type, uint32_t begin, uint32_t end) {
  for (entry e = {.end = begin}; e.end < end;) {
    TRY(read_entry(l, e.end, end, &e));
    const mtl_field* field = find_field(type, e.number);
    uint32_t count = 0;
    if (!field) continue;
    if (check_wire(l, field, &e) && count_items(l, field, &e, &count) &&
        (!field->type || mtl_validate(l, field->type, e.begin, e.end))) {
      continue;
    }
    mtl_enclose_error(l, field->name);
    return false;
  }
  return true;
}

static void mark_present(const mtl_field* field, char* message) {
  if (field->label == MTL_FLAGGED) *(bool*)(message + field->presence) = true;
  if (field->label != MTL_IN_ONEOF) return;
  pb_size_t* which = (void*)(message + field->presence);
  if (*which != field->number) memset(message + field->offset, 0, field->size);
  *which = field->number;
}

// `way` leads to this message, and is the start of each list in it.
static bool merge(mtl_loader* l, const mtl_type* type, uint32_t begin, uint32_t end, char* message,
                  mtl_list* way, size_t depth) {
  for (entry e = {.end = begin}; e.end < end;) {
    TRY(read_entry(l, e.end, end, &e));
    const mtl_field* field = find_field(type, e.number);
    if (!field) continue;
    TRY(check_wire(l, field, &e));
    mark_present(field, message);
    void* member = message + field->offset;
    if (field->label == MTL_REPEATED) {
      mtl_list* list = member;
      if (!list->field) {
        *list = *way;
        list->field = field;
        list->first = e.start;
      }
      TRY(count_items(l, field, &e, &list->count));
    } else if (field->type) {
      NEED_AS(MTL_ERROR_LIMIT, depth < MTL_MAX_DEPTH, "");
      way->path[depth] = field->number;
      TRY(merge(l, field->type, e.begin, e.end, member, way, depth + 1));
      way->path[depth] = 0;
    } else if (is_scalar(field)) {
      uint64_t bits;
      TRY(read_scalar(l, field, &e.begin, e.end, &bits));
      store(member, field->size, bits);
    } else {
      store_string(member, field, &e);
    }
  }
  return mtl_ok(l);
}

bool mtl_decode(mtl_loader* l, const mtl_type* type, uint32_t begin, uint32_t end, void* message) {
  mtl_list way = {.begin = begin, .end = end};
  memset(message, 0, type->size);
  return merge(l, type, begin, end, message, &way, 0);
}

mtl_cursor mtl_items(mtl_loader* l, const mtl_list* list) {
  return (mtl_cursor){
      .loader = l, .list = list, .left = list->count, .at = list->begin, .ends = {list->end}};
}

// Finds the list's next entry, in this or a later occurrence of the messages around it.
static bool advance(mtl_cursor* c, entry* e) {
  const mtl_list* list = c->list;
  for (;;) {
    while (c->level > 0 && c->at == c->ends[c->level]) --c->level;
    const uint32_t end = c->ends[c->level];
    const uint32_t inner = c->level < MTL_MAX_DEPTH ? list->path[c->level] : 0;
    // What lies before `first` is another field, or was replaced within a oneof.
    if (!inner && c->at < list->first) {
      c->at = list->first < end ? list->first : end;
      if (c->at < list->first && c->level > 0) continue;
    }
    TRY(read_entry(c->loader, c->at, end, e));
    c->at = e->end;
    if (!inner && e->number == list->field->number) return check_wire(c->loader, list->field, e);
    if (e->number == inner) {
      c->at = e->begin;
      c->ends[++c->level] = e->end;
    }
  }
}

static bool is_item_size(const mtl_field* field, size_t size) {
  switch (field->kind) {
    case MTL_MESSAGE:
      return size == field->type->size;
    case MTL_STRING:
      return size == sizeof(mtl_list);
    case MTL_BOOL:
      return size == sizeof(bool);
    case MTL_UENUM:
      return size == sizeof(mtl_Port);
    case MTL_UINT64:
    case MTL_INT64:
    case MTL_DOUBLE:
      return size == 8;
    default:
      return size == 4;
  }
}

bool mtl_next(mtl_cursor* c, void* item, size_t size) {
  mtl_loader* l = c->loader;
  const mtl_field* field = c->list->field;
  TRY(c->left > 0 && mtl_ok(l));
  NEED_AS(MTL_ERROR_ARGUMENT, field->label == MTL_REPEATED && is_item_size(field, size), "size");
  --c->left;
  entry e;
  if (is_scalar(field)) {
    uint64_t bits;
    while (c->at >= c->packed_end) {
      TRY(advance(c, &e));
      c->at = e.begin;
      c->packed_end = e.end;
    }
    TRY(read_scalar(l, field, &c->at, c->packed_end, &bits));
    store(item, size, bits);
    return true;
  }
  TRY(advance(c, &e));
  c->item_begin = e.begin;
  c->item_end = e.end;
  if (field->type) return mtl_decode(l, field->type, e.begin, e.end, item);
  store_string(item, field, &e);
  return true;
}
