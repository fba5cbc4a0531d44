#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/mutex.hpp"
#include "fabric/selection.hpp"

namespace yonder::fabric {

/// Finds the providers that FI_PROVIDER and a further filter admit. Thread-safe.
class Providers {
 public:
  explicit Providers(std::string filter, bool require_rdma = false)
      : filter_(std::move(filter)), require_rdma_(require_rdma) {}

  /// Returns the groups that a connection may use, best first.
  std::vector<NicGroup> find(const Wishes& wishes);
  /// Returns why `found` has no RDMA provider although this host has an RDMA NIC. It returns "" if
  /// there is no such NIC, or the wishes or the user's choice of providers leave it out.
  [[nodiscard]] std::string missing_rdma_reason(const Wishes& wishes,
                                                const std::vector<NicGroup>& found) const;

  /// Returns whether the user chose providers, by FI_PROVIDER or by the filter.
  [[nodiscard]] bool named() const;
  /// Describes the user's choice for errors, such as "FI_PROVIDER=tcp".
  [[nodiscard]] std::string restriction() const;
  /// Every NIC that an admitted provider has.
  std::vector<std::string> nics();
  /// Returns the providers on every NIC, best first.
  const std::vector<Provider>& all() { return on_host(""); }

 private:
  const std::vector<Provider>& on_host(const std::string& host);

  const std::string filter_;
  const bool require_rdma_;
  base::Mutex mutex_;
  std::map<std::string, std::vector<Provider>> by_host_ GUARDED_BY(mutex_);
};

/// Says which libfabric is in use, and why.
std::string describe_library();

}  // namespace yonder::fabric
