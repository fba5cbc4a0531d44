#include "fabric/topology.hpp"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <map>
#include <tuple>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace yonder::fabric {
namespace {

std::ptrdiff_t shared_hops(const std::string& left, const std::string& right) {
  return std::count(left.begin(), std::ranges::mismatch(left, right).in1, '/');
}

/// Lists the bits of `mask`, beginning with those that `other` has too.
std::vector<unsigned> common_bits_first(NicMask mask, NicMask other) {
  std::vector<unsigned> numbers;
  for (NicMask part : {mask & other, mask & ~other}) {
    for (; part != 0; part &= part - 1) {
      numbers.push_back(static_cast<unsigned>(std::countr_zero(part)));
    }
  }
  return numbers;
}

std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  const std::filesystem::directory_iterator entries(folder, absent);
  return {begin(entries), end(entries)};
}

}  // namespace

std::vector<Nic> best_nics(std::vector<Nic> nics) {
  const auto grade = [](const Nic& nic) { return std::pair(nic.is_infiniband, nic.speed); };
  std::erase_if(nics, [](const Nic& nic) { return nic.is_down; });
  if (!nics.empty()) {
    const auto best = grade(std::ranges::max(nics, {}, grade));
    std::erase_if(nics, [&](const Nic& nic) { return grade(nic) != best; });
  }
  std::ranges::sort(nics, {}, [](const Nic& nic) { return std::tie(nic.bus_id, nic.name); });
  nics.resize(std::min(nics.size(), max_nics));
  return nics;
}

NicMask nearest_nics(std::span<const Nic> nics, const std::string& bus_path) {
  NicMask nearest = 0;
  std::ptrdiff_t most = 0;
  for (std::size_t i = 0; i < nics.size(); ++i) {
    const std::ptrdiff_t hops = shared_hops(nics[i].bus_path, bus_path);
    if (hops >= most) {
      nearest = (hops > most ? 0 : nearest) | NicMask{1} << i;
      most = hops;
    }
  }
  return std::cmp_equal(std::popcount(nearest), nics.size()) ? 0 : nearest;
}

std::vector<std::pair<unsigned, unsigned>> pair_nics(NicMask ours, NicMask theirs) {
  const std::vector<unsigned> here = common_bits_first(ours != 0 ? ours : theirs, theirs);
  const std::vector<unsigned> there = common_bits_first(theirs != 0 ? theirs : ours, ours);
  std::vector<std::pair<unsigned, unsigned>> pairs(std::max(here.size(), there.size()));
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    pairs[i] = {here[i % here.size()], there[i % there.size()]};
  }
  return pairs;
}

std::string bus_path_of(const std::string& bus_id) {
  std::error_code unknown;
  const auto place = std::filesystem::canonical("/sys/bus/pci/devices/" + bus_id, unknown);
  return unknown || bus_id.empty()
             ? ""
             : base::concat(first_line_of(place / "numa_node"), place.string(), "/");
}

const std::string& bus_path_of(memory::Device* device) {
  struct Known {
    base::Mutex mutex;
    std::map<std::pair<Memory::Kind, int>, std::string> paths GUARDED_BY(mutex);
  };
  static base::PerProcess<Known> all;
  Known& known = all.get();
  const Memory memory = memory::memory_of(device);
  const base::Lock lock(known.mutex);
  const auto [entry, is_new] = known.paths.try_emplace({memory.kind, memory.device});
  if (is_new && device != nullptr) {
    entry->second = bus_path_of(device->bus_id());
  }
  return entry->second;
}

std::string bus_id_of_rdma_device(const std::string& name) {
  std::error_code unknown;
  const std::string id =
      std::filesystem::canonical("/sys/class/infiniband/" + name + "/device", unknown).filename();
  return bus_path_of(id).empty() ? "" : id;
}

HostNics find_host_nics() {
  namespace fs = std::filesystem;
  // rdma-core takes the place of sysfs from this variable too.
  const std::string sysfs = base::environment("SYSFS_PATH");
  const fs::path classes = fs::path(sysfs.empty() ? "/sys" : sysfs) / "class";
  std::error_code ignored;
  HostNics nics;
  nics.cxi = !entries_of(classes / "cxi").empty();
  for (const auto& device : entries_of(classes / "infiniband")) {
    const bool is_efa = fs::read_symlink(device / "device/driver", ignored).filename() == "efa";
    (is_efa ? nics.efa : nics.verbs) = true;
  }
  return nics;
}

std::vector<std::string> active_rdma_devices() {
  std::vector<std::string> names;
  for (const auto& device : entries_of("/sys/class/infiniband")) {
    if (std::ranges::any_of(entries_of(device / "ports"), [](const auto& port) {
          return first_line_of(port / "state").ends_with(": ACTIVE");
        })) {
      names.push_back(device.filename());
    }
  }
  for (const auto& device : entries_of("/sys/class/cxi")) {
    names.push_back(device.filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace yonder::fabric
