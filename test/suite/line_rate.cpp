// What a batch of pages costs on an RDMA NIC, counted by the strict provider.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "support/providers.hpp"
#include "support/strict.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

/// Moves a whole region page by page, and returns how the local memory then compares.
std::string move_pages(const Partner& user, Memory memory, std::uint64_t page_size, bool write,
                       Pattern contents) {
  return user.process().run(
      [](ChildState& state, Memory kind, std::uint64_t page, bool writes, Pattern pattern) {
        const RemoteRegion remote = state.peer.open("pages");
        const Block block(*state.context,
                          {kind, remote.size(), writes ? pattern : Pattern::fresh()});
        // No page follows its neighbour, so none are merged.
        std::vector<std::uint64_t> pages(remote.size() / page);
        std::iota(pages.rbegin(), pages.rend(), 0);
        Batch batch;
        batch.add_pages(remote, block.span(), page, pages, pages);
        const TransferOptions options{.allow_fallback = false};
        (writes ? state.peer.write(batch, options) : state.peer.read(batch, options)).wait();
        return block.compare(pattern);
      },
      memory, page_size, write, contents);
}

/// Counts the times that a child's simulated GPU is flushed.
class FlushLog {
 public:
  FlushLog() = default;
  FlushLog(const FlushLog&) = delete;
  FlushLog& operator=(const FlushLog&) = delete;
  ~FlushLog() { unlink(file_.c_str()); }

  [[nodiscard]] Environment setting() const { return {{"YONDER_SIM_FLUSH_LOG", file_}}; }
  [[nodiscard]] std::uintmax_t count() const {
    return std::filesystem::exists(file_) ? std::filesystem::file_size(file_) : 0;
  }

 private:
  std::string file_ =
      std::filesystem::temp_directory_path() /
      ("yonder-flushes-" + std::to_string(getpid()) + "-" + std::to_string(next_seed()));
};

TEST_CASE("A batch takes one fence and one GPU flush", "[line-rate][own-providers]") {
  each_memory_of(Memory::Kind::sim, [](Memory sim) {
    if (is_slow()) return skip(kTooSlow);
    const FlushLog at_owner;
    const FlushLog at_user;
    const Partner owner(imitating("verbs", at_owner.setting()));
    const Partner user(imitating("verbs", at_user.setting()));
    constexpr std::uint64_t kPages = 1024;
    owner.expose("pages", {sim, kPages * 32 * kKiB});
    user.connect(owner.address());

    const Pattern written = Pattern::fresh();
    (void)move_pages(user, sim, 32 * kKiB, true, written);
    CHECK(owner.compare("pages", written) == kSame);
    CHECK(strict_count(user.process(), "writes") == kPages);
    CHECK(strict_count(user.process(), "reads") == 1);
    CHECK(strict_count(user.process(), "more_flags") > kPages / 2);
    CHECK(at_owner.count() == 1);

    CHECK(move_pages(user, sim, 32 * kKiB, false, written) == kSame);
    CHECK(strict_count(user.process(), "reads") == 1 + kPages);
    CHECK(at_user.count() == 1);
  });
}

TEST_CASE("8 MiB are in flight with pages of 4 KiB", "[line-rate][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const std::string name = GENERATE("verbs", "efa", "cxi");
  const bool write = GENERATE(false, true);
  CAPTURE(name, write);
  const Partner owner(imitating(name, {{"FI_STRICT_NULL", "1"}}));
  const Partner user(imitating(name, {{"FI_STRICT_NULL", "1"}}));
  owner.expose("pages", {Memory::host(), 32 * kMiB});
  user.connect(owner.address());
  (void)move_pages(user, Memory::host(), 4 * kKiB, write, Pattern::fresh());
  CHECK(strict_count(user.process(), "most_bytes_in_flight") >= 8 * kMiB);
}

TEST_CASE("A write to a GPU is fenced by a read from that GPU", "[line-rate][own-providers]") {
  each_memory_of(Memory::Kind::sim, [](Memory sim) {
    if (is_slow()) return skip(kTooSlow);
    // Without the right read, the bytes would stay invisible for longer than this case takes.
    const Environment late{{"FI_STRICT_WRITE_DELAY_MS", "600000"}};
    const Partner owner(imitating("verbs", late));
    const Partner user(imitating("verbs", late));
    user.connect(owner.address());
    for (const Access access : {Access::read_write, Access::write}) {
      for (const std::uint64_t size : {kKiB, 3 * kMiB}) {
        const std::string region = std::string(to_string(access)) + std::to_string(size);
        CAPTURE(region);
        owner.expose(region, {sim, size}, access);
        const Pattern written = Pattern::fresh();
        CHECK(user.write(region, sim, written).route == Route::direct);
        CHECK(owner.compare(region, written) == kSame);
      }
    }
  });
}

}  // namespace
}  // namespace yonder::test
