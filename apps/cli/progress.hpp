#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace yonder::cli {

/// A progress bar on standard error, if that is a terminal. It leaves nothing behind.
class ProgressBar {
 public:
  ProgressBar(std::uint64_t total, bool wanted);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(std::uint64_t done);

 private:
  std::uint64_t total_;
  bool visible_;
  base::Time start_ = base::Clock::now();
  base::Time next_draw_ = start_;
};

}  // namespace yonder::cli
