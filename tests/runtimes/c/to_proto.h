// Copies the loader's structs into protobuf's messages, by the names of their fields.
#pragma once

#include <google/protobuf/message.h>
#include <maptools/loader.h>

#include <cstring>
#include <string>
#include <type_traits>

#include "messages.h"

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

#define DECLARE(name) inline void Copy(mtl_loader* l, const mtl_##name& from, Message* to);
MTL_MESSAGES(DECLARE)

template <class Value>
void Put(mtl_loader* l, const Value& value, Message* to, const char* name) {
  const FieldDescriptor* field = to->GetDescriptor()->FindFieldByName(name);
  const auto* r = to->GetReflection();
#define PUT(Type, value) \
  (field->is_repeated() ? r->Add##Type(to, field, value) : r->Set##Type(to, field, value))
  if constexpr (std::is_same_v<Value, mtl_list>) {
    std::string text(value.count + 1, 0);
    if (!value.field || !mtl_string(l, &value, text.data(), text.size())) return;
    text.pop_back();
    PUT(String, text);
  } else if constexpr (std::is_class_v<Value>) {
    Copy(l, value, field->is_repeated() ? r->AddMessage(to, field) : r->MutableMessage(to, field));
  } else if constexpr (std::is_same_v<Value, bool>) {
    PUT(Bool, value);
  } else if constexpr (std::is_same_v<Value, float>) {
    PUT(Float, value);
  } else if constexpr (std::is_same_v<Value, double>) {
    PUT(Double, value);
  } else if constexpr (std::is_same_v<Value, int32_t>) {
    PUT(Int32, value);
  } else if constexpr (std::is_same_v<Value, int64_t>) {
    PUT(Int64, value);
  } else if constexpr (std::is_same_v<Value, uint64_t>) {
    PUT(UInt64, value);
  } else {
    const auto number = static_cast<uint32_t>(value);
    field->enum_type() ? PUT(EnumValue, number) : PUT(UInt32, number);
  }
}

template <class Item>
void PutAll(mtl_loader* l, const mtl_list& list, Message* to, const char* name) {
  Item item;
  for (mtl_cursor cursor = mtl_items(l, &list); MTL_NEXT(&cursor, &item);) Put(l, item, to, name);
}

#define ITEM_MESSAGE(stem) stem##_MSGTYPE
#define ITEM_STRING(stem) mtl_list
#define ITEM_UENUM(stem) uint32_t
#define ITEM_UINT32(stem) uint32_t
#define ITEM_UINT64(stem) uint64_t
#define ITEM_INT64(stem) int64_t
#define ITEM_FLOAT(stem) float
#define ITEM_DOUBLE(stem) double

#define UNWRAP(...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define COPY_MEMBER(number, oneof, name, member) \
  if (from.which_##oneof == number) Put(l, from.member, to, #name);
#define COPY_STATIC_ONEOF(M, kind, names, number) APPLY(COPY_MEMBER, number, UNWRAP names)
#define COPY_STATIC_SINGULAR(M, kind, name, number) Put(l, from.name, to, #name);
#define COPY_STATIC_OPTIONAL(M, kind, name, number) \
  if (from.has_##name) Put(l, from.name, to, #name);
#define COPY_CALLBACK_ONEOF COPY_STATIC_ONEOF
#define COPY_CALLBACK_SINGULAR COPY_STATIC_SINGULAR
#define COPY_CALLBACK_OPTIONAL COPY_STATIC_SINGULAR
#define COPY_CALLBACK_REPEATED(M, kind, name, number) \
  PutAll<ITEM_##kind(M##_##name)>(l, from.name, to, #name);
#define COPY(M, storage, label, kind, name, number) COPY_##storage##_##label(M, kind, name, number)

#define DEFINE(name)                                                     \
  inline void Copy(mtl_loader* l, const mtl_##name& from, Message* to) { \
    mtl_##name##_FIELDLIST(COPY, mtl_##name)                             \
  }
MTL_MESSAGES(DEFINE)

template <class Proto, class Struct>
Proto ToProto(mtl_loader* l, const Struct& from) {
  Proto to;
  Copy(l, from, &to);
  return to;
}
