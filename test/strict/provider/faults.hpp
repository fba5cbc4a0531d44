#pragma once

#include <cstddef>
#include <random>

#include "settings.hpp"

namespace strict {

/// Decides which calls of one domain fail. The same seed and calls give the same decisions.
class Faults {
 public:
  explicit Faults(const Settings& settings)
      : settings_(&settings),
        refusals_(settings.seed),
        failures_(settings.seed + 1),
        order_(settings.seed + 2) {}

  bool refuses_post() { return happens(refusals_, settings_->eagain_rate); }

  bool fails_rma() {
    const bool by_chance = happens(failures_, settings_->fail_rma_rate);
    return ++rma_count_ == settings_->fail_rma_nth || by_chance;
  }

  bool fails_registration(std::size_t size, bool on_device) {
    return ++registration_count_ == settings_->fail_mr_nth || size > settings_->fail_mr_over ||
           (on_device && settings_->fail_mr_device);
  }

  /// A number from 0 to `most`, for the order of completions.
  std::size_t up_to(std::size_t most) { return order_() % (most + 1); }

 private:
  static bool happens(std::mt19937_64& random, double rate) {
    return std::bernoulli_distribution(rate)(random);
  }

  const Settings* settings_;
  // One stream each: how often a queue is polled must not change which operation fails.
  std::mt19937_64 refusals_;
  std::mt19937_64 failures_;
  std::mt19937_64 order_;
  std::size_t rma_count_ = 0;
  std::size_t registration_count_ = 0;
};

}  // namespace strict
