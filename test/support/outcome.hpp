#pragma once

#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

#include "yonder/transfer.hpp"

namespace yonder::test {

/// How a call or a transfer ended. It compares with an ErrorCode.
struct Outcome {
  std::optional<ErrorCode> code;
  std::string message;

  [[nodiscard]] bool succeeded() const { return !code; }
  [[nodiscard]] bool mentions(const std::string& text) const {
    return message.find(text) != std::string::npos;
  }
  bool operator==(ErrorCode expected) const { return code == expected; }
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

Outcome outcome_of(const std::function<void()>& call);
/// Waits for it. A call that throws in place of returning a failed Transfer is not caught.
Outcome outcome_of(const Transfer& transfer);

#define OUTCOME(...) ::yonder::test::outcome_of([&] { (void)(__VA_ARGS__); })

}  // namespace yonder::test
