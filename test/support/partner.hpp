#pragma once

#include <memory>
#include <string>

#include "support/child.hpp"

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

namespace yonder::test {

/// An owner's look at its region follows its peer's transfers, but only that other process
/// orders them. So ThreadSanitizer is told to overlook this thread's accesses.
class OrderedByPeer {
 public:
  explicit OrderedByPeer(const Block& block) : block_(block) {
#ifdef __SANITIZE_THREAD__
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  }
  ~OrderedByPeer() {
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
#endif
  }

  const Block* operator->() const { return &block_; }

 private:
  const Block& block_;
};

/// A Context in another process, and the usual things to ask of it.
class Partner {
 public:
  /// Reuses an idle child, because loading libfabric is slow.
  explicit Partner(const ContextOptions& options = listening());
  /// Takes a child that was prepared for one case.
  explicit Partner(std::unique_ptr<Child> child, const ContextOptions& options = listening());
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;
  ~Partner();

  [[nodiscard]] Child& process() const { return *child_; }
  [[nodiscard]] const std::string& address() const { return address_; }

  /// Drops all that it holds, and makes a new Context.
  void restart(const ContextOptions& options);

  // As an owner. The memory outlives the region.
  Descriptor expose(const std::string& name, const BlockSpec& spec,
                    Access access = Access::read_write) const;
  void close(const std::string& name) const;
  void fill(const std::string& name, Pattern pattern) const;
  [[nodiscard]] std::string compare(const std::string& name, Pattern pattern) const;
  [[nodiscard]] Bytes bytes(const std::string& name) const;
  [[nodiscard]] std::uint64_t staging_bytes() const;

  // As an initiator, on whole regions of its one peer.
  /// Returns the provider.
  std::string connect(const std::string& address) const;
  void accept() const;
  /// Throws unless it gets these bytes.
  Path read(const std::string& name, Memory memory, Pattern expected) const;
  Path write(const std::string& name, Memory memory, Pattern contents) const;

 private:
  std::unique_ptr<Child> child_;
  bool reusable_ = false;
  std::string address_;
};

inline std::unique_ptr<Child> child_with(const Environment& changes) {
  return std::make_unique<Child>(changes);
}

/// Ends the idle children. Returns whether every child that was not killed exited cleanly.
bool dismiss_partners();

/// The usual scene: an owner in another process, and this process connected to it.
struct Link {
  explicit Link(const ContextOptions& owner_options = listening(),
                const ContextOptions& own_options = connecting())
      : owner(owner_options), context(own_options), peer(context.connect(owner.address())) {}

  /// Has the owner expose it, and opens it.
  RemoteRegion share(const std::string& name, const BlockSpec& spec,
                     Access access = Access::read_write) const {
    owner.expose(name, spec, access);
    return peer.open(name);
  }

  Partner owner;
  Context context;
  Peer peer;
};

/// Reads all of a region into new memory, and compares that with the pattern.
std::string read_and_compare(const Context& context, const RemoteRegion& remote, Pattern expected,
                             Memory memory = Memory::host());

}  // namespace yonder::test
