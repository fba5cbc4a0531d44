#pragma once

#include <cstddef>
#include <cstdint>
#include <set>

#include "object.hpp"
#include "settings.hpp"

namespace strict {

/// The rules of FI_CONTEXT and FI_CONTEXT2: a context is the provider's until its completion.
class Contexts : Pinned {
 public:
  explicit Contexts(const Settings& settings);

  /// Breaches if `context` cannot be lent to the provider.
  void check_free(const void* context) const;

  /// Fills the context with a pattern, as a provider that keeps its state there would.
  void claim(void* context);

  /// Reports a breach and returns false if the pattern has changed.
  [[nodiscard]] bool verify(const void* context) const;

  /// Touches no memory, as the program may already have freed that of a discarded operation.
  void release(const void* context);

 private:
  const Settings* settings_;
  const char* rule_ = "FI_CONTEXT";
  std::size_t size_ = 0;
  std::set<std::uint64_t> claimed_;
};

}  // namespace strict
