#include "support/outcome.hpp"

#include <algorithm>
#include <cctype>
#include <ostream>
#include <stdexcept>

namespace yonder::test {

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  if (!outcome.code) return stream << "success";
  return stream << to_string(*outcome.code) << " (" << outcome.message << ")";
}

Outcome outcome_of(const std::function<void()>& call) {
  try {
    call();
    return {};
  } catch (const Error& error) {
    const std::string message = error.what();
    const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
    if (message.empty() || std::any_of(message.begin(), message.end(), is_control)) {
      throw std::runtime_error("an error's message is not one readable line: " + message);
    }
    return {error.code(), message};
  }
}

Outcome outcome_of(const Transfer& transfer) {
  return outcome_of([&] { transfer.wait(); });
}

}  // namespace yonder::test
