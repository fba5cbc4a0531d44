#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <utility>
#include <vector>
#include <yonder/options.hpp>

namespace yonder::python {

/// Queues log lines for a Python thread, because taking the GIL while logging could deadlock.
class LogQueue {
 public:
  using Lines = std::vector<std::pair<LogLevel, std::string>>;

  explicit LogQueue(LogLevel level) : level_(level) {}

  [[nodiscard]] LogLevel level() const { return level_; }

  void put(LogLevel level, std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (lines_.size() < capacity) {
      lines_.emplace_back(level, line);
    } else {
      ++dropped_;
    }
    changed_.notify_one();
  }

  /// Waits for lines. The result is empty only after close().
  Lines take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !lines_.empty(); });
    if (dropped_ > 0) {
      lines_.emplace_back(LogLevel::warn, std::to_string(std::exchange(dropped_, 0)) +
                                              " lines were dropped, as the logger fell behind");
    }
    return std::exchange(lines_, {});
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

 private:
  static constexpr std::size_t capacity = 10'000;

  const LogLevel level_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Lines lines_;
  std::size_t dropped_ = 0;
  bool closed_ = false;
};

}  // namespace yonder::python
