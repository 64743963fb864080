#include "field.h"

#include "maptools/error.h"

namespace maptools::internal {

Field Field::operator[](const char* name) const {
  return *name ? Field(path_ + "." + name) : *this;
}

Field Field::Item(const char* name, Size index) const {
  return Field((*this)[name].path_ + "[" + std::to_string(index) + "]");
}

void Field::Fail(const char* name, std::string_view problem) const {
  const std::string path = (*this)[name].path_;
  throw Error(path + " " + std::string(problem), path);
}

void Field::Require(bool holds, const char* name, const char* problem) const {
  if (!holds) Fail(name, problem);
}

void Field::Within(const char* name, Size value, Size least, Size most) const {
  if (value >= least && value <= most) return;
  Fail(name, "comes to " + std::to_string(value) + ", and must be " + std::to_string(least) +
                 (least == most ? "" : " to " + std::to_string(most)));
}

void Field::Equal(const char* name, Size value, Size expected) const {
  Within(name, value, expected, expected);
}

void Field::Index(const char* name, Size index, Size count) const {
  if (index < count) return;
  Fail(name, "is " + std::to_string(index) + ", but there are only " + std::to_string(count));
}

void Field::CheckRange(const char* name, Size first, Size end, Size count) const {
  if (first < end && end <= count) return;
  Fail(name, "is [" + std::to_string(first) + ", " + std::to_string(end) +
                 "), which is empty or reaches past " + std::to_string(count) + " channels");
}

}  // namespace maptools::internal
