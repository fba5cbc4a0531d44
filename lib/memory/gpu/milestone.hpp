#pragma once

#include "memory/gpu/context.hpp"

namespace yonder::memory::gpu {

class EventMilestone final : public Milestone {
 public:
  explicit EventMilestone(const Context& context)
      : context_(context), event_(context.enter()->create_event()) {}
  EventMilestone(const EventMilestone&) = delete;
  EventMilestone& operator=(const EventMilestone&) = delete;
  ~EventMilestone() override {
    context_.clean_up([&](const Context::Scope& driver) { driver->destroy_event(event_); });
  }

  void place(NativeStream stream) { context_.enter()->record(stream, event_); }
  bool reached() override { return context_.enter()->has_happened(event_); }

 private:
  const Context& context_;
  NativeEvent event_;
};

}  // namespace yonder::memory::gpu
