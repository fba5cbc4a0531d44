#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <unordered_map>

#include "object.hpp"
#include "settings.hpp"

namespace strict {

/// The form of a domain's keys: their size, who picks them, and FI_MR_RAW.
class Keys : Pinned {
 public:
  explicit Keys(const Settings& settings) : settings_(&settings) {}

  /// The key of a new region.
  [[nodiscard]] std::uint64_t choose(std::uint64_t requested, std::uint64_t access) const;

  int export_raw(std::uint64_t key, const struct fi_mr_raw_attr& attributes) const;
  void map_raw(const struct fi_mr_map_raw& request);
  void unmap(std::uint64_t mapped);
  void check_all_unmapped() const;

  /// The owner's key for what the program passed to an RMA call.
  [[nodiscard]] std::uint64_t on_wire(std::uint64_t key) const;

 private:
  [[nodiscard]] bool fits(std::uint64_t key) const;

  const Settings* settings_;
  std::unordered_map<std::uint64_t, std::uint64_t> mapped_;
};

}  // namespace strict
