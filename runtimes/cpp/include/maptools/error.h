#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace maptools {

// The one exception that this library throws.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::string field = {})
      : std::runtime_error(message), field_(std::move(field)) {}

  // The path in the Mapping of what is at fault, such as "deployment.tiles[3].position".
  // Empty if no one field is.
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

}  // namespace maptools
