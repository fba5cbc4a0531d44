#pragma once

#include <memory>

#include "memory/gpu/context.hpp"

namespace yonder::memory::gpu {

/// Tells how far a native stream has got.
class Marks {
 public:
  virtual ~Marks() = default;

  /// Each ticket is higher than the last.
  virtual void place(Stream::Ticket ticket) = 0;
  virtual bool passed(Stream::Ticket ticket) = 0;
};

/// A counter that the device writes where it can do that, and events elsewhere.
std::unique_ptr<Marks> make_marks(const Context& context, NativeStream stream);

}  // namespace yonder::memory::gpu
