#include "rig.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

namespace strict_test {
namespace {

fi_ep_type configured(const std::string& settings, fi_ep_type type) {
  configure(settings);
  return type;
}

const char* owner_nic(const std::string& settings) {
  return settings.find(kTwoNics) == std::string::npos ? nullptr : "far";
}

}  // namespace

Rig::Rig(const std::string& settings, fi_ep_type type, std::size_t size, Pages::Kind kind)
    : own(size, kind),
      theirs(size, kind),
      client(configured(settings, type)),
      owner(type, owner_nic(settings)) {
  client.connect(owner.listen());
  if (client.is_connected_type()) {
    owner.accept(next_event(owner));
    ok(next_event(owner).type == FI_CONNECTED ? 0 : -FI_ENOTCONN);
    ok(next_event(client).type == FI_CONNECTED ? 0 : -FI_ENOTCONN);
  }
  theirs.fill(1);
  own_region = client.expose(own);
  their_region = owner.expose(theirs);
  target = client.locate(*their_region, theirs);
}

Rma Rig::rma(std::uint64_t action) {
  return {.action = action,
          .local = {{own.pointer(), own.size()}},
          .descriptors = {fi_mr_desc(own_region.get())},
          .remote = {target},
          .context = &contexts.emplace_back()};
}

void Rig::poll_until(const std::function<bool()>& is_done) {
  // The limit only turns a hang into a failure.
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > limit) {
      throw std::runtime_error("no progress");
    }
    owner.poll();
    client.poll();
    std::this_thread::yield();
  }
}

void Rig::poll_for(std::chrono::milliseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  poll_until([&] { return std::chrono::steady_clock::now() > end; });
}

Finished Rig::next_finished(Node& node) {
  poll_until([&] { return !node.finished.empty(); });
  const Finished next = node.finished.front();
  node.finished.pop_front();
  return next;
}

Event Rig::next_event(Node& node) {
  poll_until([&] { return !node.events.empty(); });
  Event next = std::move(node.events.front());
  node.events.pop_front();
  return next;
}

int Rig::run(const Rma& operation) {
  if (const ssize_t result = post(client, operation); result != 0) {
    return static_cast<int>(-result);
  }
  const Finished finished = next_finished(client);
  CHECK(finished.context == operation.context);
  return finished.error;
}

bool Rig::passes(const Rma& operation) {
  int error = 0;
  const std::string text = stderr_of([&] { error = run(operation); });
  UNSCOPED_INFO(fi_strerror(error) << " " << text);
  return error == 0 && text.empty();
}

std::string Rig::complaint_about(const Rma& operation) {
  int error = 0;
  std::string text = stderr_of([&] { error = run(operation); });
  CHECK(error != 0);
  return text;
}

void check_alone(const std::string& test_case, const std::string& variables) {
  const std::string output = run_alone(test_case, variables);
  CAPTURE(variables, output);
  CHECK(output.find("All tests passed") != std::string::npos);
}

void check_breach(const std::string& text, const std::string& rule, const std::string& detail) {
  CAPTURE(text, rule, detail);
  CHECK(text.starts_with("strict provider: breach of " + rule + ": "));
  CHECK(text.find(detail) != std::string::npos);
  CHECK(std::ranges::count(text, '\n') == 1);
}

}  // namespace strict_test
