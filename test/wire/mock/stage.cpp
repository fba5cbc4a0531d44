#include "mock/stage.hpp"

#include <algorithm>
#include <array>
#include <future>

namespace yonder::mock {
namespace {

struct RegionState {
  Handle handle;
  const char* name;
  Access access;
  Memory memory;
};

constexpr std::array<RegionState, 4> exposed{{
    {read_only, "read-only", Access::read, Memory::host()},
    {write_only, "write-only", Access::write, Memory::host()},
    {shared, "shared", Access::read_write, Memory::host()},
    {device, "device", Access::read_write, Memory::sim()},
}};

ContextOptions listening() {
  ContextOptions result = options();
  result.listen = "127.0.0.1:0";
  return result;
}

}  // namespace

ContextOptions options() {
  return {.provider = "tcp",
          .token = token,
          .local = false,
          .lanes = 2,
          .staging_limit = std::uint64_t{4} << 20,
          .timeout = 10 * patience,
          .peer_timeout = 100 * patience};
}

Guarded::Guarded(const Context& context, Memory memory)
    : buffer_(context.allocate(3 * size, memory)), original_(3 * size) {
  // Never 0, which is what a fresh slot holds.
  for (std::size_t i = 0; i < original_.size(); ++i) {
    original_[i] = static_cast<std::byte>(i % 251 + 1);
  }
  copy(buffer_, original_);
}

Bytes Guarded::snapshot() const {
  Bytes bytes(buffer_.size());
  copy(bytes, buffer_);
  return bytes;
}

Bytes Guarded::contents() const {
  Bytes bytes(size);
  copy(bytes, span());
  return bytes;
}

bool Guarded::guards_whole() const {
  Bytes now = snapshot();
  std::copy_n(original_.begin() + size, size, now.begin() + size);
  return now == original_;
}

Stage::Stage() : context(listening()) {
  for (const RegionState& entry : exposed) {
    const Span span = memory.emplace_back(context, entry.memory).span();
    regions.push_back(context.expose(entry.name, span, entry.access));
  }
}

void Stage::open_regions(Mock& mock) {
  for (const RegionState& entry : exposed) {
    mock.open_region(entry.handle, entry.name);
  }
}

Peer Stage::accept() const {
  Peer peer = context.accept(patience);
  while (!peer.connected()) {
    peer = context.accept(patience);
  }
  return peer;
}

std::vector<RemoteRegion> Stage::open_mock(const Peer& peer, Mock& mock) const {
  const std::array<std::string, 2> names{"staged", "direct"};
  auto opening = std::async(std::launch::async, [&] { return peer.open_all(names); });
  mock.line.expect(Message::open);
  mock.line.send(opened(3, {{1, fabric.describe(false)}, {2, fabric.describe(true)}}));
  return opening.get();
}

bool Stage::intact() const {
  return memory.front().unchanged() &&
         std::all_of(memory.begin(), memory.end(), std::mem_fn(&Guarded::guards_whole));
}

}  // namespace yonder::mock
