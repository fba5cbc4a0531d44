#include "yonder/batch.hpp"

#include "api/internal.hpp"
#include "transfer/plan.hpp"

namespace yonder {
namespace {

using transfer::Plan;

bool is_shared(const std::shared_ptr<void>& plan) {
  if (plan.use_count() > 1) {
    return true;
  }
  // use_count() is a relaxed load. Taking and dropping a reference orders the caller's edits after
  // the last transfer's use of the plan.
  const std::shared_ptr<void> synchronizer = plan;  // NOLINT(performance-*)
  return false;
}

/// Copies the plan if a running transfer uses it, so that the transfer does not see the edit.
Plan& editable(std::shared_ptr<void>& plan) {
  if (!plan) {
    plan = std::make_shared<Plan>();
  } else if (is_shared(plan)) {
    plan = std::make_shared<Plan>(*static_cast<const Plan*>(plan.get()));
  }
  return *static_cast<Plan*>(plan.get());
}

transfer::Layout layout_of(const Batch& batch) noexcept {
  const auto* plan = Internal::peek<Plan>(batch);
  return plan != nullptr ? plan->layout() : transfer::Layout();
}

}  // namespace

Batch& Batch::add(const RemoteRegion& remote, std::uint64_t remote_offset, Span local) {
  const Piece piece{remote_offset, 0, local.size()};
  return add(remote, local, std::span(&piece, 1));
}

Batch& Batch::add(const RemoteRegion& remote, Span local, std::span<const Piece> pieces) {
  editable(state_).add(Internal::share<peer::Remote>(remote), local, pieces);
  return *this;
}

Batch& Batch::add(const RemoteRegion& remote, Span local, const Strided& pieces) {
  editable(state_).add(Internal::share<peer::Remote>(remote), local, pieces);
  return *this;
}

Batch& Batch::add_pages(const RemoteRegion& remote, Span local, std::uint64_t page_size,
                        std::span<const std::uint64_t> remote_pages,
                        std::span<const std::uint64_t> local_pages) {
  editable(state_).add_pages(Internal::share<peer::Remote>(remote), local, page_size, remote_pages,
                             local_pages);
  return *this;
}

void Batch::clear() noexcept {
  if (state_ && !is_shared(state_)) {
    Internal::peek<Plan>(*this)->clear();
  } else {
    state_.reset();
  }
}

std::size_t Batch::piece_count() const noexcept { return layout_of(*this).segments.size(); }

std::uint64_t Batch::byte_count() const noexcept { return layout_of(*this).bytes; }

}  // namespace yonder
