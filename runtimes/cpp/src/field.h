#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "sizes.h"
#include "text.h"

namespace maptools::internal {

// A place in a Mapping, for checks that name what they refuse. Each check throws Error.
// `name` is a field of this place, or "" for the place itself.
class Field {
 public:
  explicit Field(std::string path) : path_(std::move(path)) {}

  Field operator[](const char* name) const;
  Field Item(const char* name, Size index) const;

  [[noreturn]] void Fail(const char* name, std::string_view problem) const;
  void Require(bool holds, const char* name, const char* problem) const;
  void Within(const char* name, Size value, Size least, Size most) const;
  void Equal(const char* name, Size value, Size expected) const;
  void Index(const char* name, Size index, Size count) const;
  // A range of channels that is not empty and lies among `count` channels.
  template <class Channels>
  void Range(const char* name, const Channels& range, Size count) const {
    CheckRange(name, range.first(), range.end(), count);
  }

 private:
  void CheckRange(const char* name, Size first, Size end, Size count) const;

  std::string path_;
};

}  // namespace maptools::internal
