#pragma once

#include <memory>

#include "yonder/export.hpp"
#include "yonder/region.hpp"
#include "yonder/span.hpp"

namespace yonder {

/// Lets a language binding have an array's host memory registered once, although the language may
/// free that memory without notice. Other programs use a Buffer or a Registration.
///
/// Transfers never find it by address, as they do a Registration. The binding checks that the
/// memory has not moved, and then vouches for it with a Scope. So it may outlive its memory.
class YONDER_API HostAllocation {
 public:
  /// While it lives, the transfers that this thread starts, and the pieces that it adds to a Batch,
  /// use the allocation's registrations for memory inside it. The allocation must outlive it.
  class YONDER_API Scope {
   public:
    explicit Scope(const HostAllocation& allocation) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const std::shared_ptr<void>* outer_;
  };

  /// Whether transfers on that region register host memory. This is false while it is connecting.
  [[nodiscard]] static bool helps(const RemoteRegion& remote);

  /// Nothing is registered until a transfer needs it.
  explicit HostAllocation(ConstSpan memory);
  HostAllocation(HostAllocation&&) noexcept = default;
  HostAllocation& operator=(HostAllocation&&) noexcept = default;

 private:
  std::shared_ptr<void> state_;
};

}  // namespace yonder
