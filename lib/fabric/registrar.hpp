#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.hpp"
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
struct MrAccess {
  bool destination = false;  ///< This process's reads may land in it.
  bool source = false;       ///< This process's writes may come from it.
  bool remote_read = false;
  bool remote_write = false;

  static constexpr MrAccess local() { return {.destination = true, .source = true}; }
  static constexpr MrAccess remote(Access access) {
    return {.remote_read = allows(access, Access::read),
            .remote_write = allows(access, Access::write)};
  }
};

/// An mr_mode bit.
struct MrMode {
  std::string name;
  std::string meaning;
};

class Registrar;

/// A libfabric memory region. It closes when it is destroyed, or earlier with its Registrar.
class Mr {
 public:
  Mr(const Mr&) = delete;
  Mr& operator=(const Mr&) = delete;
  ~Mr();

  /// Returns the fi_mr_desc that operations pass with a local buffer.
  [[nodiscard]] void* descriptor() const { return descriptor_; }
  /// Returns the base and key for peers. They are set only if the MrAccess has a remote right.
  [[nodiscard]] const RemoteKey& key() const { return key_; }

 private:
  friend class Registrar;
  Mr() = default;

  std::shared_ptr<Registrar> registrar_;
  std::size_t index_ = 0;  ///< Its place in the registrar's list, until that closes.
  std::uint64_t size_ = 0;
  fid_mr* region_ = nullptr;
  void* descriptor_ = nullptr;
  RemoteKey key_;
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
  /// Returns the mr_mode bits to offer in hints.
  static int supported_modes();
  /// Returns the mr_mode bits that the provider demands.
  static std::vector<MrMode> demanded_modes(const fi_info& info);
  /// Whether each endpoint needs a Registrar of its own.
  static bool is_per_endpoint(const fi_info& info);
  /// Whether libfabric can drive any GPU. shm advertises FI_HMEM even when it cannot.
  static bool knows_gpus(fid_domain* domain);
  /// Makes closing a region end a peer's access, where that is a setting of the domain. Call it
  /// before the domain has an endpoint or a region.
  static void prepare_domain(const fi_info& info, fid_domain* domain);

  /// `endpoint` is null unless is_per_endpoint().
  Registrar(const fi_info& info, fid_domain* domain, fid_ep* endpoint);

  /// Throws, with the reason, if the provider does not take the memory.
  std::unique_ptr<Mr> add(const Range& range, MrAccess use);
  /// The result must not outlive the domain.
  ImportedKey import(const RemoteKey& key);
  /// Closes all its regions, as libfabric demands before their endpoint or domain closes.
  void close();
  /// Says, after close(), that nothing looks at its regions any more, so caches may drop them.
  void retire() { retired_ = true; }

  [[nodiscard]] bool is_retired() const { return retired_; }
  /// Returns how many regions are open, and the sum of their sizes. This can block.
  [[nodiscard]] std::pair<std::size_t, std::uint64_t> totals();
  /// Whether local buffers in this memory must be registered.
  [[nodiscard]] bool wants_local(const memory::Device* device) const {
    return registers_local_ || device != nullptr;
  }
  /// Returns why no memory of this kind can be registered, or null if it is worth trying.
  [[nodiscard]] const base::Reason& unsupported_reason(Memory::Kind kind) const {
    return unsupported_reasons_.at(static_cast<std::size_t>(kind));
  }

 private:
  friend class Mr;

  void open_region(Mr& result, const Range& range, MrAccess use) const;
  [[nodiscard]] int try_region(Mr& result, const Range& range, MrAccess use) const;
  void activate(Mr& result, const Range& range, MrAccess use) const;
  [[nodiscard]] std::uint64_t pick_key() const;
  [[noreturn]] void refuse(const Range& range, int result) const;

  const base::ForkDetector fork_detector_;
  const std::string provider_;
  const int modes_;
  const bool registers_local_;
  const bool takes_dmabufs_;
  const std::size_t key_size_;
  fid_domain* const domain_;
  fid_ep* const endpoint_;
  std::array<base::Reason, 4> unsupported_reasons_;

  base::Mutex mutex_;
  base::CondVar idle_;
  std::vector<Mr*> regions_ GUARDED_BY(mutex_);
  std::uint64_t bytes_ GUARDED_BY(mutex_) = 0;
  unsigned adding_ GUARDED_BY(mutex_) = 0;
  bool closed_ GUARDED_BY(mutex_) = false;
  std::atomic<bool> retired_ = false;
};

}  // namespace yonder::fabric
