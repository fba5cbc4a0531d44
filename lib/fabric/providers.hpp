#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.hpp"
#include "base/socket.hpp"

struct fi_info;

namespace yonder::fabric {

/// What a peer must know of a provider to tell whether its own can talk to it.
struct Offer {
  std::string name;
  bool connected = false;  ///< FI_EP_MSG, as opposed to FI_EP_RDM.
  std::uint32_t protocol = 0;
  std::uint32_t protocol_version = 0;
  std::uint32_t libfabric_version = 0;

  /// Whether it works by processes on one host copying each other's memory.
  [[nodiscard]] bool host_only() const;
  /// Whether it is a utility provider over another, such as "tcp;ofi_rxm".
  [[nodiscard]] bool layered() const { return name.find(';') != std::string::npos; }
  /// Returns why this provider cannot talk to the peer's of the same name, or "" if it can.
  [[nodiscard]] std::string conflict_with(const Offer& other, bool same_host) const;
};

/// Whether the NIC moves the provider's bytes, as opposed to a thread.
bool runs_on_nic(std::string_view provider);

/// Returns whether Yonder knows this provider's behaviour, as opposed to merely trying it.
bool is_known(std::string_view provider);

/// One provider on one NIC.
struct Provider {
  Offer offer;
  std::string nic;
  std::string identity;  ///< This is equal for providers that can share a domain.
  std::shared_ptr<const fi_info> info;
  /// The same entry with FI_HMEM, or null if there is none.
  std::shared_ptr<const fi_info> device_info;

  /// Whether it can report a write as complete only once the bytes are visible at the target.
  [[nodiscard]] bool confirms_delivery() const;
};

/// Finds the providers that FI_PROVIDER and a further filter admit. Thread-safe.
class Providers {
 public:
  explicit Providers(std::string filter) : filter_(std::move(filter)) {}

  /// Returns one provider of each name, best first. They are on `nic` if that is given, and
  /// otherwise suit a connection through `interface`.
  std::vector<Provider> find(const base::Address& interface, const std::string& nic);

  /// Returns whether the user chose providers, by FI_PROVIDER or by the filter.
  [[nodiscard]] bool named() const;
  /// Describes the user's choice for errors, such as "FI_PROVIDER=tcp". It is empty unless named().
  [[nodiscard]] std::string restriction() const;
  /// Every NIC that an admitted provider has.
  std::vector<std::string> nics();
  /// Returns the providers on every NIC, best first.
  const std::vector<Provider>& all() { return on_host(""); }

 private:
  const std::vector<Provider>& on_host(const std::string& host);

  const std::string filter_;
  base::Mutex mutex_;
  std::map<std::string, std::vector<Provider>> by_host_ GUARDED_BY(mutex_);
};

}  // namespace yonder::fabric
