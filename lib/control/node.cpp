#include "control/node.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "fabric/parameters.hpp"
#include "wire/limits.hpp"

namespace yonder::control {

Node::Node(Settings settings, const std::string& provider_filter)
    : settings_(std::move(settings)),
      providers_(provider_filter, settings_.require_rdma),
      wants_local_(settings_.local.value_or(!providers_.named())),
      rails_(settings_.data_ports) {
  for (const std::string& nic : settings_.nics) {
    const std::vector<std::string> known = providers_.nics();
    if (std::find(known.begin(), known.end(), nic) == known.end()) {
      base::fail(ErrorCode::invalid_argument, "no provider has a NIC named ", base::quote(nic),
                 "; there are: ", base::join(known, ", "));
    }
  }
}

void Node::require_own_process() const {
  if (inherited()) {
    base::fail(ErrorCode::context_closed,
               "a context cannot be used after fork; create a new one in the child");
  }
}

void Node::log_first_use(const std::string& provider) {
  {
    const base::Lock lock(mutex_);
    if (!used_providers_.insert(provider).second) {
      return;
    }
  }
  log(LogLevel::info, "using ", provider, " of ", fabric::describe_library());
  for (const std::string& warning : fabric::parameter_warnings(provider)) {
    log(LogLevel::warn, warning);
  }
}

fabric::MrCache* Node::find_flush_byte(const memory::Device* device) const {
  const base::Lock lock(mutex_);
  const auto found = flush_bytes_.find(device);
  return found == flush_bytes_.end() ? nullptr : &found->second->mr_cache;
}

fabric::MrCache& Node::flush_byte(memory::Device& device) {
  if (fabric::MrCache* known = find_flush_byte(&device)) {
    return *known;
  }
  const auto fresh = base::with_blocking_release(&device, std::make_shared<FlushByte>(device));
  const base::Lock lock(mutex_);
  return flush_bytes_.try_emplace(&device, fresh).first->second->mr_cache;
}

void Node::remember_given_up(std::uint64_t owner, const base::Secret& session) {
  const base::Lock lock(mutex_);
  // An owner that died never confirms, so the oldest entries make room.
  if (given_up_.size() == wire::limit::peers) {
    given_up_.pop_front();
  }
  given_up_.emplace_back(owner, session);
}

std::vector<base::Secret> Node::given_up(std::uint64_t owner) const {
  std::vector<base::Secret> sessions;
  const base::Lock lock(mutex_);
  for (const auto& [identity, session] : given_up_) {
    if (identity == owner) {
      sessions.push_back(session);
    }
  }
  return sessions;
}

void Node::forget_given_up(const std::vector<base::Secret>& sessions) {
  const base::Lock lock(mutex_);
  for (const base::Secret& session : sessions) {
    std::erase_if(given_up_, [&](const auto& entry) { return entry.second == session; });
  }
}

}  // namespace yonder::control
