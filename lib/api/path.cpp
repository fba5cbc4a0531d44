#include "yonder/path.hpp"

#include "base/text.hpp"

namespace yonder {

std::string_view to_string(Route route) noexcept {
  switch (route) {
    case Route::direct:
      return "direct";
    case Route::local:
      return "local";
    case Route::packed:
      return "packed";
    case Route::bounced:
      return "bounced";
    case Route::staged:
      return "staged";
  }
  return "unknown";
}

std::string to_string(const Path& path) {
  std::string text(to_string(path.route));
  if (path.initiator != path.owner) {
    text = base::concat(to_string(path.initiator), " here and ", to_string(path.owner),
                        " at the owner");
  }
  if (path.initiator != Route::local && path.owner != Route::local) {
    text += " over " + base::printable(path.provider);
  }
  if (path.lanes > 1) {
    text += base::concat(" on ", path.lanes, " lanes");
  }
  if (!path.reason.empty()) {
    text += base::concat(" (", base::printable(path.reason), ")");
  }
  return text;
}

}  // namespace yonder
