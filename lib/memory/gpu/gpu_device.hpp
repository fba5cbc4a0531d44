#pragma once

#include <memory>
#include <string>

#include "memory/device.hpp"
#include "memory/gpu/allocations.hpp"
#include "memory/gpu/context.hpp"
#include "memory/gpu/holds.hpp"
#include "memory/gpu/milestone.hpp"
#include "memory/gpu/pins.hpp"
#include "memory/gpu/streams.hpp"

namespace yonder::memory::gpu {

/// A GPU as one context sees it.
class GpuDevice final : public Device {
 public:
  GpuDevice(Memory::Kind kind, Driver& driver, Place place, Pins& pins)
      : memory_{kind, place.ordinal},
        context_(driver, place),
        pins_(pins),
        allocations_(context_, kind),
        streams_(context_, pins),
        needs_rdma_flush_(context_.enter()->needs_rdma_flush(place.ordinal)) {}

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Memory memory() const override { return memory_; }

  std::shared_ptr<std::byte> allocate(std::uint64_t size) override {
    return allocations_.allocate(size);
  }
  Share share(const std::byte* data, std::uint64_t size) override {
    return allocations_.share(data, size);
  }
  std::shared_ptr<const std::byte> map(const Share& share, std::uint64_t size) override {
    return allocations_.map(share, size);
  }
  std::shared_ptr<View> view(const Share& share, std::uint64_t size, bool /*writable*/) override {
    return view_of(map(share, size));
  }

  std::unique_ptr<Milestone> mark_stream(void* stream) override {
    refuse_capture(stream);
    auto milestone = std::make_unique<EventMilestone>(context_);
    milestone->place(stream);
    return milestone;
  }
  std::unique_ptr<Hold> hold_stream(void* stream, const Hold::Terms& terms) override {
    refuse_capture(stream);
    if (!terms.kernels_are_loaded && context_.enter()->loads_kernels_lazily()) {
      return nullptr;
    }
    streams_.warm_up(terms.own_streams);
    return Holds::instance().place(context_, stream, terms.expiry);
  }

  std::unique_ptr<Stream> open_stream() override { return streams_.open(); }
  std::shared_ptr<void> pin(std::byte* data, std::uint64_t size) override {
    return pins_.pin(context_, data, size);
  }
  const std::string& kernel_obstacle() override { return streams_.kernel_obstacle(); }

  void prepare_for_rdma(const std::byte* data, std::uint64_t /*size*/) override {
    context_.enter()->make_copies_synchronous(address_of(data));
  }
  DmaBuf export_dmabuf(const std::byte* data, std::uint64_t size) override {
    return context_.enter()->export_dmabuf(data, size);
  }
  bool needs_rdma_flush() override { return needs_rdma_flush_; }
  void flush_rdma_writes() override {
    if (needs_rdma_flush_) {
      context_.enter()->flush_rdma_writes();
    }
  }
  void finish_default_stream() override { context_.enter()->synchronize(nullptr); }

 private:
  void refuse_capture(void* stream) const {
    if (context_.enter()->is_capturing(stream)) {
      base::fail(ErrorCode::unsupported, "a transfer cannot be part of a captured graph");
    }
  }

  Memory memory_;
  Context context_;
  Pins& pins_;
  Allocations allocations_;
  Streams streams_;
  bool needs_rdma_flush_;
};

}  // namespace yonder::memory::gpu
