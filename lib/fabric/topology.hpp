#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "memory/device.hpp"

// Which NICs to use, and for which GPU. The first three functions are pure, and the rest ask Linux.
namespace yonder::fabric {

constexpr std::size_t max_nics = 32;

struct Nic {
  std::string name{};      ///< libfabric's name for its domain.
  std::string bus_id{};    ///< Such as "0000:19:00.0", or "" if it is not known.
  std::string bus_path{};  ///< See bus_path_of().
  bool is_infiniband = false;
  bool is_down = false;
  std::uint64_t speed = 0;  ///< In bits per second, or 0 if it is not known.
};

/// A bit for each NIC of a list. With no bit set, none of them is nearer than another.
using NicMask = std::uint32_t;

/// Returns the NICs that are meant for a cluster's own traffic, in the order of their addresses on
/// the bus. Of those that are up, these are the fastest, and InfiniBand goes before Ethernet.
std::vector<Nic> best_nics(std::vector<Nic> nics);

/// Returns the NICs that share the longest part of their path with a device.
NicMask nearest_nics(std::span<const Nic> nics, const std::string& bus_path);

/// Pairs NICs of two hosts so that each near one has a partner. Equal numbers go together where
/// they can, because many clusters join those by one switch. One mask at least has a bit set.
std::vector<std::pair<unsigned, unsigned>> pair_nics(NicMask ours, NicMask theirs);

/// Returns the device's NUMA node and the bridges that lead to it, with a '/' after each. It is
/// empty if the kernel does not know the device.
std::string bus_path_of(const std::string& bus_id);
/// The same for a GPU, or "" for host memory. Only the first call for a GPU can block.
const std::string& bus_path_of(memory::Device* device);

/// Older releases of verbs do not say where a NIC is. Returns "" if the kernel does not either.
std::string bus_id_of_rdma_device(const std::string& name);

/// The providers that have a NIC on this host. This is needed before libfabric starts, so it comes
/// from sysfs.
struct HostNics {
  bool verbs = false;
  bool efa = false;
  bool cxi = false;
};
HostNics find_host_nics();

/// Returns the kernel's RDMA devices that have an active port, whether libfabric has them or not.
std::vector<std::string> active_rdma_devices();

}  // namespace yonder::fabric
