#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "memory/gpu/context.hpp"
#include "memory/gpu/list_copier.hpp"
#include "memory/gpu/marks.hpp"
#include "memory/gpu/pins.hpp"

namespace yonder::memory::gpu {

/// The streams of one context, and their kernel. Native streams are reused and never destroyed,
/// since making one is slow and releasing its counter would wait for the whole device.
class Streams {
 public:
  Streams(const Context& context, const Pins& pins) : context_(context), pins_(pins) {}

  std::unique_ptr<Stream> open();
  const std::string& kernel_obstacle();
  /// Does now what would wait for a held stream: loads the kernel, and makes that many streams.
  void warm_up(unsigned count);

 private:
  class OwnStream;

  struct Lane {
    NativeStream stream = nullptr;
    std::unique_ptr<Marks> marks;
    Stream::Ticket last_ticket = 0;
  };

  void add_lane();

  const Context& context_;
  const Pins& pins_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Lane*> idle_;

  std::once_flag kernel_loaded_;
  std::unique_ptr<ListCopier> list_copier_;
  std::string load_failure_;
};

}  // namespace yonder::memory::gpu
