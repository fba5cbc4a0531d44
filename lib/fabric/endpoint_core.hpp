#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "fabric/rail_state.hpp"
#include "fabric/rma_request.hpp"

namespace yonder::fabric {

/// libfabric takes addresses without a size, so a short one from a peer must not be overrun.
constexpr std::size_t max_address_size = 256;
std::array<std::byte, max_address_size + 1> padded(base::ByteView address);

/// A libfabric endpoint, with its address vector and registrations. One Endpoint has it, or all
/// that share it. Its functions can block, so they run on the executor, one at a time.
class EndpointCore {
 public:
  explicit EndpointCore(RailState& rail) : rail_(rail) {}
  EndpointCore(const EndpointCore&) = delete;
  EndpointCore& operator=(const EndpointCore&) = delete;
  ~EndpointCore();

  /// Does nothing if it has been opened before.
  void open(const fi_info& info);
  /// Several connections can lead to one address, so these two count its uses.
  fi_addr_t insert(const base::Bytes& address);
  void remove(const base::Bytes& address);
  /// Call this first, and outside a RailState::Setup, because it waits for registrations.
  void close_regions();
  void close();

  /// Whether its name is an address at which it listens for data connections.
  [[nodiscard]] bool listens() const {
    return !rail_.provider.offer.connected || rail_.quirks.blocks_in_first_operation;
  }
  /// Returns a read of the peer's flush word.
  [[nodiscard]] RmaPiece flush_from(const ImportedKey& peer);

  // The polling thread reads these once open() has ended.
  FidPtr<fid_ep> endpoint;
  std::atomic<const fid*> identity = nullptr;
  std::shared_ptr<Registrar> registrar;
  base::Bytes name;
  RemoteKey flush_key;

 private:
  struct Entry {
    fi_addr_t address = 0;
    unsigned uses = 0;
  };

  void enable(fi_info& info);

  RailState& rail_;
  bool is_opened_ = false;
  FidPtr<fid_av> addresses_;
  std::map<std::string, Entry> peers_;
  /// Peers read the first of these words, and our own flushing reads land in the second.
  std::array<std::uint64_t, 2> flush_words_{};
  std::unique_ptr<Mr> flush_region_;
};

}  // namespace yonder::fabric
