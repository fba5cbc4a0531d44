#include <unistd.h>

#include <array>
#include <cstring>

#include "support/cuda_checker.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

/// With the local path on, whatever provider the run names.
struct LocalLink : Link {
  LocalLink() : Link(with_local(listening(), true), with_local(connecting(), true)) {}
};

Span span_of(const Mapping& mapping) { return {mapping.data(), mapping.size()}; }

/// Asks the kernel to store there, which fails where a store would fault.
bool is_writable(std::byte* address) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const bool stored = write(ends[1], address, 1) == 1 && read(ends[0], address, 1) == 1;
  for (const int end : ends) close(end);
  return stored;
}

TEST_CASE("A mapping shows live bytes, and takes stores", "[mappings][local]") {
  each_memory([](Memory memory) {
    const LocalLink link;
    const BlockSpec owned{memory, 3 * kMiB + 1, Pattern::fresh(), Origin::buffer, 4099};
    const Mapping mapping = link.share("data", owned).map();
    CAPTURE(mapping.reason());
    REQUIRE(mapping);
    CHECK(mapping.size() == owned.size);
    CHECK(Memory::of(mapping.data()) == memory);
    CHECK(compare(span_of(mapping), owned.contents) == kSame);

    const Pattern theirs = Pattern::fresh();
    link.owner.fill("data", theirs);
    CHECK(compare(span_of(mapping), theirs) == kSame);
    const Pattern ours = Pattern::fresh();
    fill(span_of(mapping), ours);
    CHECK(link.owner.compare("data", ours) == kSame);
  });
}

TEST_CASE("A kernel reads through a mapping", "[mappings][local]") {
  each_memory_of(Memory::Kind::cuda, [](Memory gpu) {
    const LocalLink link;
    const BlockSpec owned{gpu, kMiB};
    const Mapping mapping = link.share("data", owned, Access::read).map();
    REQUIRE(mapping);
    const Block expected(link.context, owned);
    const CudaChecker checker(link.context, gpu);
    checker.launch(span_of(mapping), expected.span());
    CHECK(checker.differences() == 0);
    link.owner.fill("data", Pattern::fresh());
    checker.launch(span_of(mapping), expected.span());
    CHECK(checker.differences() == kMiB / 8);
  });
}

TEST_CASE("A host mapping has the region's rights", "[mappings][local]") {
  const LocalLink link;
  CHECK(is_writable(link.share("both", {Memory::host(), 100}).map().data()));
  const BlockSpec owned{Memory::host(), 100};
  const Mapping mapping = link.share("read", owned, Access::read).map();
  CHECK(compare(span_of(mapping), owned.contents) == kSame);
  CHECK_FALSE(is_writable(mapping.data()));
}

TEST_CASE("Without a mapping there is a reason", "[core][mappings]") {
  const Link link;
  const auto check = [&](const BlockSpec& spec, Access access, const std::string& words) {
    const Mapping mapping = link.share(words, spec, access).map();
    CAPTURE(mapping.reason());
    CHECK_FALSE(mapping);
    CHECK(mapping.size() == 0);
    CHECK(mapping.reason().find(local_path_is_on() ? words : "local path") != std::string::npos);
  };
  check({.size = 100, .origin = Origin::caller}, Access::read, "Context::allocate");
  check({.size = 100}, Access::write, "write-only");
  check({.size = 0}, Access::read, "empty");
  CHECK(OUTCOME(link.peer.open("empty").map(Memory::sim())) == ErrorCode::invalid_argument);
}

TEST_CASE("A mapping stays safe to touch after the owner closes or dies", "[mappings][local]") {
  each_memory([](Memory memory) {
    const LocalLink link;
    const RemoteRegion first = link.share("closed", {memory, kMiB});
    const Mapping closed = first.map();
    const Mapping orphaned = link.share("orphaned", {memory, kMiB}).map();
    REQUIRE((closed && orphaned));
    const Pattern ours = Pattern::fresh();

    link.owner.close("closed");
    const Pattern theirs = Pattern::fresh();
    link.owner.fill("closed", theirs);
    fill(span_of(closed), ours);
    if (memory == Memory::host()) CHECK(link.owner.compare("closed", theirs) == kSame);
    CHECK(OUTCOME(first.map()) == ErrorCode::region_closed);

    link.owner.process().run([](ChildState& state) { state.blocks.erase("closed"); });
    fill(span_of(closed), ours);
    CHECK(compare(span_of(closed), ours) == kSame);

    link.owner.process().kill();
    REQUIRE(link.peer.wait_for_disconnect(hang_timeout()));
    // It may be severed at any moment of this.
    CHECK(eventually([&] {
      fill(span_of(orphaned), ours);
      return compare(span_of(orphaned), ours) == kSame;
    }));
  });
}

TEST_CASE("Stores through a mapping stop with the connection", "[mappings][local]") {
  const LocalLink link;
  const Mapping mapping = link.share("data", {Memory::host(), 5000}).map();
  link.peer.disconnect();
  const Pattern theirs = Pattern::fresh();
  CHECK(eventually([&] {
    link.owner.fill("data", theirs);
    std::memset(mapping.data(), 0, mapping.size());
    return link.owner.compare("data", theirs) == kSame;
  }));
}

}  // namespace
}  // namespace yonder::test
