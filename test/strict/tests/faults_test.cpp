#include <algorithm>

#include "rig.hpp"

namespace strict_test {
namespace {

std::vector<int> outcomes_of_reads(const std::string& settings, fi_ep_type type, int count) {
  Rig rig(settings, type);
  std::vector<int> errors;
  errors.reserve(count);
  for (int i = 0; i < count; ++i) {
    errors.push_back(rig.run(rig.rma()));
  }
  return errors;
}

TEST_CASE("Faults by rate follow the seed") {
  const fi_ep_type type = EITHER_TYPE;
  const int error = GENERATE(FI_EAGAIN, FI_EIO);
  const std::string rate = error == FI_EAGAIN ? "EAGAIN_RATE=0.5" : "FAIL_RMA_RATE=0.5";
  const auto outcomes = outcomes_of_reads(rate + " SEED=7", type, 64);
  const auto failures = std::ranges::count(outcomes, error);
  CHECK((failures > 16 && failures < 48));
  CHECK(std::ranges::count(outcomes, 0) == 64 - failures);
  CHECK(outcomes_of_reads(rate + " SEED=7", type, 64) == outcomes);
  CHECK(outcomes_of_reads(rate + " SEED=8", type, 64) != outcomes);
}

TEST_CASE("An injected FI_EAGAIN keeps the program awake for its retry") {
  Rig rig("EAGAIN_RATE=1", EITHER_TYPE);
  REQUIRE(post(rig.client, rig.rma()) == -FI_EAGAIN);
  fid* queue = &rig.client.queue->fid;
  CHECK(fi_trywait(rig.client.fabric.get(), &queue, 1) == -FI_EAGAIN);
}

TEST_CASE("The Nth RMA operation fails, and no other") {
  CHECK(outcomes_of_reads("FAIL_RMA_NTH=3", EITHER_TYPE, 5) == std::vector{0, 0, FI_EIO, 0, 0});
}

TEST_CASE("A failure has the provider's own words, and on verbs and cxi only FI_EIO") {
  const auto [profile, refusal] = GENERATE(table<std::string, int>(
      {{"none", FI_EACCES}, {"efa", FI_EACCES}, {"verbs", FI_EIO}, {"cxi", FI_EIO}}));
  Rig rig("FAIL_RMA_NTH=1 NICS=nic0 PROFILE=" + profile, FI_EP_UNSPEC);
  ok(post(rig.client, rig.rma()));
  const Finished injected = rig.next_finished(rig.client);
  CHECK(injected.error == FI_EIO);
  CHECK(injected.words == "injected failure (nic0)");

  rig.their_region.reset();
  ok(post(rig.client, rig.rma()));
  const Finished refused = rig.next_finished(rig.client);
  CHECK(refused.error == refusal);
  CHECK(refused.words == "remote access error (nic0)");
}

TEST_CASE("Completions are reordered only on request, and none is lost") {
  const bool reorder = GENERATE(true, false);
  Rig rig(reorder ? "REORDER=1" : "", EITHER_TYPE);
  std::vector<void*> posted;
  for (int i = 0; i < 64; ++i) {
    const Rma read = rig.rma();
    ok(post(rig.client, read));
    posted.push_back(read.context);
  }
  std::vector<void*> completed;
  while (completed.size() < posted.size()) {
    completed.push_back(rig.next_finished(rig.client).context);
  }
  CHECK(std::ranges::is_permutation(completed, posted));
  CHECK((completed != posted) == reorder);
}

TEST_CASE("fi_trywait refuses while a completion is held back") {
  // A failed operation completes as it is posted, so every read that finds nothing is withholding.
  Rig rig("REORDER=1 FAIL_RMA_RATE=1", EITHER_TYPE);
  fid* queue = &rig.client.queue->fid;
  int withheld = 0;
  for (int i = 0; i < 16; ++i) {
    ok(post(rig.client, rig.rma()));
    for (rig.client.poll(); rig.client.finished.empty(); rig.client.poll()) {
      ++withheld;
      REQUIRE(fi_trywait(rig.client.fabric.get(), &queue, 1) == -FI_EAGAIN);
    }
    rig.client.finished.clear();
  }
  CHECK(withheld > 0);
}

TEST_CASE("Registrations fail as asked") {
  const auto [setting, expected] = GENERATE(table<std::string, std::string>({
      {"", "yyy"},
      {"FAIL_MR_NTH=1", "nyy"},
      {"FAIL_MR_OVER=4k", "yny"},
      {"FAIL_MR_DEVICE=1", "yyn"},
  }));
  configure("HMEM=1 " + setting);
  Node node(FI_EP_MSG);
  const Pages host(8192);
  const Pages device(4096, Pages::Kind::device);
  std::string outcomes;
  outcomes += node.register_only(host.pointer(), 4096) ? 'y' : 'n';
  outcomes += node.register_only(host.pointer(), 4097) ? 'y' : 'n';
  outcomes += node.register_only(device.pointer(), 4096, kAllAccess, FI_HMEM_CUDA) ? 'y' : 'n';
  CHECK(outcomes == expected);
}

}  // namespace
}  // namespace strict_test
