#include "support/partner.hpp"

#include <iostream>
#include <stdexcept>
#include <utility>
#include <vector>

namespace yonder::test {
namespace {

std::vector<std::unique_ptr<Child>> idle_children;
bool all_ended_cleanly = true;

std::unique_ptr<Child> take_child() {
  if (idle_children.empty()) return std::make_unique<Child>();
  std::unique_ptr<Child> child = std::move(idle_children.back());
  idle_children.pop_back();
  return child;
}

void report_bad_end(const std::string& how) {
  std::cerr << "FAILED: a child did not end cleanly: " << how << '\n';
  all_ended_cleanly = false;
}

/// A sanitizer in the child reports through the exit status.
void dismiss(Child& child) {
  if (const int status = child.exit(); status != 0) {
    report_bad_end("wait status " + std::to_string(status));
  }
}

void drop_everything(Child& child) {
  child.run([](ChildState& state) { const ChildState dropped = std::exchange(state, {}); });
}

}  // namespace

Partner::Partner(const ContextOptions& options) : child_(take_child()), reusable_(true) {
  restart(options);
}

Partner::Partner(std::unique_ptr<Child> child, const ContextOptions& options)
    : child_(std::move(child)) {
  restart(options);
}

Partner::~Partner() {
  if (!child_->is_idle()) return;
  try {
    drop_everything(*child_);
    if (reusable_) {
      idle_children.push_back(std::move(child_));
    } else {
      dismiss(*child_);
    }
  } catch (const std::exception& error) {
    report_bad_end(error.what());
  }
}

void Partner::restart(const ContextOptions& options) {
  drop_everything(*child_);
  address_ = child_->run(
      [](ChildState& state, const ContextOptions& chosen) {
        state.context = std::make_unique<Context>(chosen);
        return state.context->address();
      },
      options);
}

Descriptor Partner::expose(const std::string& name, const BlockSpec& spec, Access access) const {
  return child_->run(
      [](ChildState& state, const std::string& key, const BlockSpec& wanted, Access rights) {
        Block block(*state.context, wanted);
        state.regions[key] = state.context->expose(key, block.span(), rights);
        state.blocks.insert_or_assign(key, std::move(block));
        return state.regions[key].descriptor();
      },
      name, spec, access);
}

void Partner::close(const std::string& name) const {
  child_->run([](ChildState& state, const std::string& key) { state.regions.at(key).close(); },
              name);
}

void Partner::fill(const std::string& name, Pattern pattern) const {
  child_->run([](ChildState& state, const std::string& key,
                 Pattern contents) { OrderedByPeer(state.blocks.at(key))->fill(contents); },
              name, pattern);
}

std::string Partner::compare(const std::string& name, Pattern pattern) const {
  return child_->run(
      [](ChildState& state, const std::string& key, Pattern expected) {
        return OrderedByPeer(state.blocks.at(key))->compare(expected);
      },
      name, pattern);
}

Bytes Partner::bytes(const std::string& name) const {
  return child_->run(
      [](ChildState& state, const std::string& key) {
        return OrderedByPeer(state.blocks.at(key))->bytes();
      },
      name);
}

std::uint64_t Partner::staging_bytes() const {
  return child_->run([](ChildState& state) { return state.context->staging_bytes(); });
}

std::string Partner::connect(const std::string& address) const {
  return child_->run(
      [](ChildState& state, const std::string& target) {
        state.peer = state.context->connect(target);
        return state.peer.provider();
      },
      address);
}

void Partner::accept() const {
  child_->run([](ChildState& state) { state.peer = state.context->accept(); });
}

Path Partner::read(const std::string& name, Memory memory, Pattern expected) const {
  return child_->run(
      [](ChildState& state, const std::string& key, Memory kind, Pattern pattern) {
        const RemoteRegion remote = state.peer.open(key);
        const Block block(*state.context, {kind, remote.size()});
        const Transfer transfer = remote.read(0, block.span());
        transfer.wait();
        const std::string verdict = block.compare(pattern);
        if (verdict != kSame) throw std::runtime_error("a read gave " + verdict);
        return transfer.path();
      },
      name, memory, expected);
}

Path Partner::write(const std::string& name, Memory memory, Pattern contents) const {
  return child_->run(
      [](ChildState& state, const std::string& key, Memory kind, Pattern pattern) {
        const RemoteRegion remote = state.peer.open(key);
        const Block block(*state.context, {kind, remote.size(), pattern});
        const Transfer transfer = remote.write(0, block.span());
        transfer.wait();
        return transfer.path();
      },
      name, memory, contents);
}

bool dismiss_partners() {
  for (const auto& child : idle_children) dismiss(*child);
  idle_children.clear();
  return all_ended_cleanly;
}

std::string read_and_compare(const Context& context, const RemoteRegion& remote, Pattern expected,
                             Memory memory) {
  const Block block(context, {memory, remote.size()});
  remote.read(0, block.span()).wait();
  return block.compare(expected);
}

}  // namespace yonder::test
