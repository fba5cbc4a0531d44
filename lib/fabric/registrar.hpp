#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/process.hpp"
#include "base/reason.hpp"
#include "memory/device.hpp"
#include "yonder/descriptor.hpp"

struct fi_info;
struct fid_domain;
struct fid_ep;
struct fid_mr;

// Everything that depends on mr_mode is behind this header.
namespace yonder::fabric {

struct Range {
  std::byte* data = nullptr;
  std::uint64_t size = 0;
  memory::Device* device = nullptr;  ///< Null for host memory.
};

/// What a registration permits.
struct Use {
  bool destination = false;  ///< Of this process's reads.
  bool source = false;       ///< Of this process's writes.
  bool remote_read = false;
  bool remote_write = false;

  static constexpr Use local() { return {.destination = true, .source = true}; }
  static constexpr Use remote(Access access) {
    return {.remote_read = allows(access, Access::read),
            .remote_write = allows(access, Access::write)};
  }
};

/// An mr_mode bit.
struct Mode {
  std::string name;
  std::string meaning;
};

class Registrar;

/// A libfabric memory region. It closes when it is destroyed, or earlier with its Registrar.
class Registered {
 public:
  Registered(const Registered&) = delete;
  Registered& operator=(const Registered&) = delete;
  ~Registered();

  /// For local buffers of operations.
  [[nodiscard]] void* descriptor() const { return descriptor_; }
  /// For peers. Set only for a remote Use.
  [[nodiscard]] const RemoteKey& key() const { return key_; }

 private:
  friend class Registrar;
  Registered() = default;

  std::shared_ptr<Registrar> registrar_;
  fid_mr* region_ = nullptr;
  void* descriptor_ = nullptr;
  RemoteKey key_;
  base::Fd dmabuf_;
};

/// A peer's base and key, ready for operations.
class ImportedKey {
 public:
  ImportedKey() = default;
  ImportedKey(ImportedKey&& other) noexcept { *this = std::move(other); }
  ImportedKey& operator=(ImportedKey&& other) noexcept;
  ~ImportedKey();

  [[nodiscard]] std::uint64_t base() const { return base_; }
  [[nodiscard]] std::uint64_t key() const { return key_; }

 private:
  friend class Registrar;

  std::uint64_t base_ = 0;
  std::uint64_t key_ = 0;
  fid_domain* mapped_in_ = nullptr;
};

/// Registers memory for a domain, or for one endpoint where the provider ties regions to those.
/// Thread-safe, and safe to keep after close().
class Registrar : public std::enable_shared_from_this<Registrar> {
 public:
  /// The mr_mode bits to offer in hints.
  static int supported_modes();
  /// Those that the provider demands.
  static std::vector<Mode> demanded_modes(const fi_info& info);
  /// Whether each endpoint needs a Registrar of its own.
  static bool is_per_endpoint(const fi_info& info);
  /// Whether libfabric can drive any GPU. shm advertises FI_HMEM even when it cannot.
  static bool knows_gpus(fid_domain* domain);

  /// `endpoint` is null unless is_per_endpoint().
  Registrar(const fi_info& info, fid_domain* domain, fid_ep* endpoint);

  /// Throws, with the reason, if the provider does not take the memory.
  std::unique_ptr<Registered> add(const Range& range, Use use);
  /// The result must not outlive the domain.
  ImportedKey import(const RemoteKey& key);
  /// Closes all its regions, as libfabric demands before their endpoint or domain closes.
  void close();

  [[nodiscard]] bool closed() const { return closed_; }
  /// Whether local buffers in this memory must be registered.
  [[nodiscard]] bool wants_local(const memory::Device* device) const {
    return registers_local_ || device != nullptr;
  }
  /// Why no memory of this kind can be registered. Null if it is worth trying.
  [[nodiscard]] const base::Reason& obstacle(Memory::Kind kind) const {
    return obstacles_.at(static_cast<std::size_t>(kind));
  }

 private:
  friend class Registered;

  void open_region(Registered& result, const Range& range, Use use);
  void activate(Registered& result, const Range& range, Use use) const;
  [[nodiscard]] std::uint64_t pick_key() const;
  [[noreturn]] void refuse(const Range& range, int result) const;

  const base::Origin origin_;
  const std::string provider_;
  const int modes_;
  const bool registers_local_;
  const std::size_t key_size_;
  fid_domain* const domain_;
  fid_ep* const endpoint_;
  std::array<base::Reason, 4> obstacles_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::unordered_set<Registered*> regions_;
  unsigned adding_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace yonder::fabric
