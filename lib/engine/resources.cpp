#include "engine/resources.hpp"

#include <algorithm>

#include "base/region_checks.hpp"

namespace yonder::engine {
namespace {

/// accept() can still return this many peers that have come and gone.
constexpr std::ptrdiff_t remembered_departures = 64;

}  // namespace

Resources::Resources(const ContextOptions& options)
    : node(std::make_shared<control::Node>(control::Settings(options), options.provider)),
      inbox(std::make_shared<Inbox>(node->settings().notification_limit)),
      staging(node->settings().slot_size, node->settings().staging_limit, node->settings().lanes),
      controller(node, [this](std::function<void()> done) { catch_up(std::move(done)); }) {}

Worker& Resources::worker_for(const fabric::Rail& rail) {
  const unsigned number = rail.number() % node->settings().lanes;
  const base::Lock lock(mutex_);
  if (!workers_.at(number)) {
    workers_.at(number) = std::make_unique<Worker>(number);
  }
  return *workers_.at(number);
}

std::vector<Worker*> Resources::workers() {
  std::vector<Worker*> started;
  const base::Lock lock(mutex_);
  for (const auto& worker : workers_) {
    if (worker) {
      started.push_back(worker.get());
    }
  }
  return started;
}

void Resources::catch_up(std::function<void()> done) {
  const std::shared_ptr<void> until_all_have(nullptr, [done = std::move(done)](void*) { done(); });
  for (Worker* worker : workers()) {
    worker->reactor().post([worker, until_all_have] { worker->reactor().catch_up(); });
  }
}

void Resources::announce(std::shared_ptr<control::Session> session) {
  const base::Lock lock(mutex_);
  if (node->closing()) {
    return;
  }
  std::ptrdiff_t surplus =
      std::ranges::count_if(arrivals_, [](const auto& entry) { return entry->closed(); }) -
      remembered_departures;
  std::erase_if(arrivals_, [&](const auto& entry) { return entry->closed() && surplus-- > 0; });
  arrivals_.push_back(std::move(session));
  arrived_.notify_one();
}

std::shared_ptr<control::Session> Resources::accept(base::Time deadline) {
  const base::Lock lock(mutex_);
  while (!node->closing() && arrivals_.empty() && arrived_.wait_until(mutex_, deadline)) {
  }
  if (node->closing()) {
    throw base::context_destroyed();
  }
  if (arrivals_.empty()) {
    return nullptr;
  }
  std::shared_ptr<control::Session> session = std::move(arrivals_.front());
  arrivals_.pop_front();
  return session;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Resources::shut_down() noexcept {
  controller.stop();
  {
    const base::Lock lock(mutex_);
    arrivals_.clear();
    arrived_.notify_all();
  }
  for (Worker* worker : workers()) {
    worker->stop();
  }
  node->rails().clear();
  inbox->close();
  callbacks.stop();
  staging.clear();
}

}  // namespace yonder::engine
