#pragma once

#include <rdma/fi_domain.h>

#include <unordered_set>

#include "contexts.hpp"
#include "fabric.hpp"
#include "faults.hpp"
#include "keys.hpp"
#include "late_writes.hpp"
#include "network.hpp"
#include "region_table.hpp"

namespace strict {

/// One imitated NIC. It keeps the settings that were in force when it was opened.
class Domain : public Object<Domain, fid_domain> {
 public:
  Domain(Fabric& fabric, const fi_info& info, void* context);

  [[nodiscard]] Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] Nic& nic() const { return network_.nic(); }
  std::unordered_set<Endpoint*>& endpoints() { return endpoints_; }
  Faults& faults() { return faults_; }
  Keys& keys() { return keys_; }
  RegionTable& regions() { return regions_; }
  Contexts& contexts() { return contexts_; }
  LateWrites& late_writes() { return late_writes_; }
  Network& network() { return network_; }

  /// Serves peers and advances operations. It happens only when the program reads a queue.
  void progress();

  void check_close() const;
  int control(int command, void* argument);
  int open_address_vector(fi_av_attr* attributes, fid_av** result, void* context);
  int open_completion_queue(fi_cq_attr* attributes, fid_cq** result, void* context);
  int open_endpoint(fi_info* info, fid_ep** result, void* context);
  int register_memory(const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** result);

 private:
  Use<Fabric> fabric_;
  Settings settings_;
  std::size_t tx_size_;
  Faults faults_{settings_};
  Keys keys_{settings_};
  RegionTable regions_{settings_};
  Contexts contexts_{settings_};
  LateWrites late_writes_{settings_.write_delay_ms};
  Network network_;
  std::unordered_set<Endpoint*> endpoints_;
};

}  // namespace strict
