#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace strict {

/// The most segments, local or remote, that any setting allows in one operation.
inline constexpr std::size_t kMaxSegments = 4;

/// An entry of FI_STRICT_NICS.
struct NicSetting {
  std::string name;
  std::optional<fi_pci_attr> pci;
  std::string interface;
};

enum class Dmabuf { on, off, misread };

/// The NIC to imitate and the faults to inject. docs/strict-provider.md describes each field.
struct Settings {
  int mr_mode = 0;
  std::uint64_t mode = 0;
  bool offers_msg = true;
  bool offers_rdm = true;
  bool hmem = false;
  bool delivery_complete = true;
  bool read_after_write = true;
  bool wait_fd = true;
  bool disconnect_on_error = false;
  bool only_eio = false;
  bool domain_limits_tx_size = false;
  bool cxi_controls = false;
  Dmabuf dmabuf = Dmabuf::on;
  bool abort_on_breach = true;
  std::size_t key_size = 8;
  std::size_t max_msg_size = std::numeric_limits<std::size_t>::max();
  std::size_t tx_size = 1024;
  std::size_t most_tx_size = 16384;
  std::size_t rx_size = 1024;
  std::size_t iov_limit = kMaxSegments;
  std::size_t rma_iov_limit = kMaxSegments;
  std::size_t inject_size = 128;
  std::size_t cq_data_size = 8;
  std::size_t cm_data_size = 256;
  std::size_t cq_size = std::numeric_limits<std::size_t>::max();
  std::size_t write_delay_ms = 100;
  std::size_t ep_cnt = 65536;
  std::vector<NicSetting> nics{};
  std::vector<std::string> silent_nics{};
  bool null = false;
  bool key_cache = false;
  bool cxi_uncached_bug = false;

  std::size_t seed = 1;
  double eagain_rate = 0;
  bool reorder = false;
  std::size_t fail_rma_nth = 0;
  double fail_rma_rate = 0;
  std::size_t fail_mr_nth = 0;
  std::size_t fail_mr_over = std::numeric_limits<std::size_t>::max();
  bool fail_mr_device = false;
  std::size_t mr_delay_ms = 0;
  std::size_t mr_delay_over = 0;
  std::size_t connect_delay_ms = 0;
  std::size_t close_delay_ms = 0;
};

inline bool demands(const Settings& settings, int mr_bit) {
  return (settings.mr_mode & mr_bit) != 0;
}

/// Reads the FI_STRICT_* variables. A bad one is explained on stderr and throws Failure.
Settings read_settings();

/// Drops the demands that do not apply to a program that chose `info`.
Settings narrowed(Settings settings, const fi_info& info);

/// Makes `fi_info -e` list the variables.
void describe_settings();

/// The name to register under.
std::string provider_name();

/// Whether libfabric's settings make cxi map a GPU's dma-buf without its cache. As in libfabric,
/// they are read once, so the first call must come while the provider is being loaded.
bool maps_devices_uncached();

inline bool misplaces_devices(const Settings& settings) {
  return settings.cxi_uncached_bug && maps_devices_uncached();
}

}  // namespace strict
