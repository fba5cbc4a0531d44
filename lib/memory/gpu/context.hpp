#pragma once

#include <cstdint>
#include <optional>

#include "base/process.hpp"
#include "memory/gpu/driver.hpp"

namespace yonder::memory::gpu {

/// Whether exit() has got so far that the GPU runtimes may have been torn down.
bool is_exiting() noexcept;

/// One of the application's GPU contexts, until the application resets or destroys it.
class GpuContext {
 public:
  /// Makes the context current for the calling thread while it lives.
  class Scope {
   public:
    explicit Scope(const GpuContext& context)
        : driver_(context.driver_), saved_(driver_.enter(context.location_)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { driver_.leave(saved_); }

    Driver& operator*() const { return driver_; }
    Driver* operator->() const { return &driver_; }

   private:
    Driver& driver_;
    Driver::Saved saved_;
  };

  GpuContext(Driver& driver, Location location);

  [[nodiscard]] Location location() const { return location_; }
  /// Use it as in `context.enter()->allocate(size)`.
  [[nodiscard]] Scope enter() const { return Scope(*this); }
  /// Returns false after a reset, in a forked child, and once the process is exiting.
  [[nodiscard]] bool is_alive() const noexcept;

  /// Runs `release(scope)` for a destructor, unless the context is gone and the resource with it.
  template <typename Release>
  void clean_up(const Release& release) const noexcept {
    try {
      if (is_alive()) {
        release(enter());
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
    }
  }

 private:
  Driver& driver_;
  Location location_;
  base::ForkDetector fork_detector_;
  std::optional<std::uint64_t> incarnation_;
};

}  // namespace yonder::memory::gpu
