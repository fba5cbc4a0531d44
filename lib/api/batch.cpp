#include "yonder/batch.hpp"

#include "api/internal.hpp"
#include "api/region_state.hpp"
#include "engine/batch_state.hpp"

namespace yonder {
namespace {

using engine::BatchState;

bool is_shared(const std::shared_ptr<void>& state) {
  if (state.use_count() > 1) {
    return true;
  }
  // use_count() is a relaxed load. Taking and dropping a reference orders the caller's edits after
  // the last transfer's use of the state.
  const std::shared_ptr<void> synchronizer = state;  // NOLINT(performance-*)
  return false;
}

/// Copies the state if a running transfer uses it, so that the transfer does not see the edit.
BatchState& editable(std::shared_ptr<void>& state) {
  if (!state) {
    state = std::make_shared<BatchState>();
  } else if (is_shared(state)) {
    state = std::make_shared<BatchState>(*static_cast<const BatchState*>(state.get()));
  }
  return *static_cast<BatchState*>(state.get());
}

template <typename Add>
void add_to(std::shared_ptr<void>& state, const RemoteRegion& region, Span local, Add add) {
  const auto remote = share_opened(region);
  editable(state).add(remote, local, add);
}

}  // namespace

Batch& Batch::add(const RemoteRegion& remote, std::uint64_t remote_offset, Span local) {
  const Piece piece{remote_offset, 0, local.size()};
  return add(remote, local, std::span(&piece, 1));
}

Batch& Batch::add(const RemoteRegion& remote, Span local, std::span<const Piece> pieces) {
  add_to(state_, remote, local,
         [&](plan::Plan& plan, const auto& ends) { plan.add(ends, pieces); });
  return *this;
}

Batch& Batch::add(const RemoteRegion& remote, Span local, const Strided& pieces) {
  add_to(state_, remote, local,
         [&](plan::Plan& plan, const auto& ends) { plan.add(ends, pieces); });
  return *this;
}

Batch& Batch::add_pages(const RemoteRegion& remote, Span local, std::uint64_t page_size,
                        std::span<const std::uint64_t> remote_pages,
                        std::span<const std::uint64_t> local_pages) {
  add_to(state_, remote, local, [&](plan::Plan& plan, const auto& ends) {
    plan.add_pages(ends, page_size, remote_pages, local_pages);
  });
  return *this;
}

Batch& Batch::add(const RemoteRegion& remote, const ArrayLayout& there, Span local,
                  const ArrayLayout& here) {
  const auto opened_remote = share_opened(remote);
  editable(state_).add(opened_remote, there, local, here);
  return *this;
}

Batch& Batch::add_pages(const RemoteRegion& remote, const ArrayLayout& there, Span local,
                        const ArrayLayout& here, std::span<const std::uint64_t> remote_pages,
                        std::span<const std::uint64_t> local_pages) {
  add_to(state_, remote, local, [&](plan::Plan& plan, const auto& ends) {
    plan.add_pages(ends, engine::array_in(ends.region, there), engine::array_in(local, here),
                   remote_pages, local_pages);
  });
  return *this;
}

void Batch::clear() noexcept {
  if (state_ && !is_shared(state_)) {
    Internal::peek<BatchState>(*this)->clear();
  } else {
    state_.reset();
  }
}

std::size_t Batch::piece_count() const noexcept {
  return state_ ? Internal::peek<BatchState>(*this)->plan().piece_count() : 0;
}

std::uint64_t Batch::byte_count() const noexcept {
  return state_ ? Internal::peek<BatchState>(*this)->plan().layout().bytes : 0;
}

}  // namespace yonder
