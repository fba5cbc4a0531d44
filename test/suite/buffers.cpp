// The kinds of buffer that CUDA applications have, in every role.
#include "support/cuda_buffers.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

/// Spans several segments and several steps.
constexpr std::uint64_t kBufferSize = 7 * kMiB + 12'345;

/// Reads and writes, whole and in pieces. Returns the paths of the whole read and the whole write.
std::pair<Path, Path> exchange(const Link& link, Memory gpu, Origin there, Origin here) {
  const BlockSpec owned{gpu, kBufferSize, Pattern::fresh(), there, 3};
  const std::string name = std::to_string(owned.contents.seed);
  const RemoteRegion remote = link.share(name, owned);
  const Block local(link.context, {gpu, kBufferSize, Pattern::fresh(), here, 5});

  const Transfer read = remote.read(0, local.span());
  read.wait();
  CHECK(local.compare(owned.contents) == kSame);
  const Pattern written = Pattern::fresh();
  local.fill(written);
  const Transfer write = remote.write(0, local.span());
  write.wait();
  CHECK(link.owner.compare(name, written) == kSame);

  std::vector<Piece> pieces;
  for (std::uint64_t at = 0; at + 9001 <= kBufferSize; at += 9001)
    pieces.push_back({at, kBufferSize - 9001 - at, 7003});
  Batch batch;
  batch.add(remote, local.span(), pieces);
  Bytes theirs = written.bytes(kBufferSize);
  Bytes ours = theirs;
  link.peer.read(batch).wait();
  model_read(theirs, ours, pieces);
  CHECK(compare(local.bytes(), ours) == kSame);
  local.fill(owned.contents);
  link.peer.write(batch).wait();
  model_write(theirs, owned.contents.bytes(kBufferSize), pieces);
  CHECK(compare(link.owner.bytes(name), theirs) == kSame);
  return {read.path(), write.path()};
}

void check_every_role(Origin origin) {
  each_memory_of(Memory::Kind::cuda, [&](Memory gpu) {
    if (origin == Origin::opengl && !no_opengl_reason(gpu).empty())
      return skip(no_opengl_reason(gpu));
    const Link link;
    const auto [from_region, into_region] = exchange(link, gpu, origin, Origin::buffer);
    const auto [into_local, from_local] = exchange(link, gpu, Origin::buffer, origin);
    const Path between = exchange(link, gpu, origin, origin).second;
    CAPTURE(from_region, into_region, into_local, from_local, between);
    if (origin == Origin::pinned) return;
    if (local_path_is_on()) {
      // A read has to share its source, and a write either of its ends.
      CHECK(from_region.owner == Route::bounced);
      CHECK(between.initiator == Route::bounced);
      CHECK(from_region.reason.find("share") != std::string::npos);
      CHECK(between.reason.find("share") != std::string::npos);
      CHECK(from_local.route == Route::local);
      CHECK(into_region.route == Route::local);
      CHECK(into_local.route == Route::local);
    } else if (runs_on_socket_provider()) {
      CHECK(from_region.route == Route::staged);
      CHECK(from_local.route == Route::staged);
    }
  });
}

TEST_CASE("A stream-ordered pool works in every role", "[buffers]") {
  check_every_role(Origin::pool);
}

TEST_CASE("Virtual memory works in every role, across segments", "[buffers]") {
  check_every_role(Origin::segments);
}

TEST_CASE("Managed memory works in every role", "[buffers]") { check_every_role(Origin::managed); }

TEST_CASE("Pinned host memory works in every role", "[buffers]") {
  check_every_role(Origin::pinned);
}

TEST_CASE("A mapped OpenGL buffer works in every role", "[buffers]") {
  check_every_role(Origin::opengl);
}

}  // namespace
}  // namespace yonder::test
