#pragma once

#include <memory>

#include "yonder/export.hpp"
#include "yonder/region.hpp"
#include "yonder/span.hpp"

namespace yonder {

/// For authors of language bindings: keeps an array's host memory registered between transfers,
/// although the language may free that memory without notice. Other programs use a Buffer or a
/// Registration.
///
/// A transfer finds a Registration by the memory's address, but never finds a HostAllocation in
/// that way. Before each use, the binding checks that the array's memory has not moved, and then
/// creates a Scope. So a HostAllocation may safely outlive its memory.
class YONDER_API HostAllocation {
 public:
  /// Tells Yonder that the memory of a HostAllocation is still in place. While the Scope lives, the
  /// transfers that this thread starts, and the pieces that it adds to a Batch, use the
  /// allocation's registrations for memory inside the allocation.
  class YONDER_API Scope {
   public:
    /// Begins the scope on the calling thread. `allocation` must outlive the Scope.
    explicit Scope(const HostAllocation& allocation) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const std::shared_ptr<void>* outer_;
  };

  /// Returns whether transfers on `remote` register host memory, so that a HostAllocation saves
  /// time. The answer is false while the peer is still connecting.
  [[nodiscard]] static bool helps(const RemoteRegion& remote);

  /// Notes the range of `memory`. Nothing is registered until a transfer needs it.
  explicit HostAllocation(ConstSpan memory);
  HostAllocation(HostAllocation&&) noexcept = default;
  HostAllocation& operator=(HostAllocation&&) noexcept = default;

 private:
  std::shared_ptr<void> state_;
};

}  // namespace yonder
