#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <memory>

#include "memory.hpp"
#include "object.hpp"

namespace strict {

class Domain;
class Endpoint;

/// The addresses that a registration covers, whether it names them directly or by a dma-buf.
iovec registered_range(const fi_mr_attr& attributes, std::uint64_t flags);

/// The memory that a NIC reaches when it maps `range`, which is not always the right memory.
std::shared_ptr<Memory> map_range(const Settings& settings, const iovec& range, bool on_device);

/// A memory region, and the rules of making one.
class Region : public Object<Region, fid_mr> {
 public:
  Region(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags);
  ~Region();

  int bind(struct fid* target, std::uint64_t flags);
  int control(int command, void* argument);

  [[nodiscard]] std::uint64_t address() const { return address_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::uint64_t key() const { return key_; }
  [[nodiscard]] std::uint64_t requested_key() const { return requested_key_; }
  [[nodiscard]] bool allows(std::uint64_t access) const { return (access_ & access) != 0; }
  [[nodiscard]] bool is_dmabuf() const { return is_dmabuf_; }
  [[nodiscard]] const std::shared_ptr<Memory>& memory() const { return memory_; }

  /// What FI_MR_ENDPOINT has against using the region with `endpoint`, or null.
  [[nodiscard]] const char* objection_to(const Endpoint& endpoint) const;

 private:
  void enable();

  Use<Domain> domain_;
  Use<Endpoint> endpoint_;
  std::shared_ptr<Memory> memory_;
  std::uint64_t address_ = 0;
  std::uint64_t size_ = 0;
  std::uint64_t access_;
  std::uint64_t requested_key_;
  std::uint64_t key_ = 0;
  bool is_dmabuf_;
  bool enabled_ = false;
};

}  // namespace strict
