#pragma once

#include <string>
#include <string_view>

namespace maptools::internal {

// Names in an artifact must not reach a terminal as control characters, U+0080 to U+009F included.
inline std::string Printable(std::string_view text) {
  std::string shown;
  for (char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_c1 = !shown.empty() && shown.back() == '\xc2' && byte < 0xa0;
    if (is_c1) shown.pop_back();
    shown += is_c1 || byte < 0x20 || byte == 0x7f ? '?' : letter;
  }
  return shown;
}

// A name from a file, made fit for a message.
inline std::string Quoted(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  return "'" + Printable(name.substr(0, kLongest)) + (name.size() > kLongest ? "...'" : "'");
}

}  // namespace maptools::internal
