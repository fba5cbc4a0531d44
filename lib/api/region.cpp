#include "yonder/region.hpp"

#include "api/exposed.hpp"
#include "api/internal.hpp"
#include "transfer/start.hpp"

namespace yonder {

Region& Region::operator=(Region&& other) noexcept {
  if (this != &other) {
    close();
    state_ = std::move(other.state_);
  }
  return *this;
}

Region::~Region() { close(); }

const Descriptor& Region::descriptor() const {
  return Internal::get<Exposed>(*this).exposure->descriptor;
}

void Region::close() noexcept {  // NOLINT(*-make-member-function-const): it changes the region
  auto* exposed = Internal::peek<Exposed>(*this);
  if (exposed == nullptr || exposed->node->inherited()) {
    return;
  }
  std::call_once(exposed->closed, [&] {
    exposed->node->catalog().remove(*exposed->exposure);
    exposed->exposure->close(exposed->node->settings().close_timeout);
  });
}

const Descriptor& RemoteRegion::descriptor() const {
  return Internal::get<peer::Remote>(*this).descriptor;
}

Transfer RemoteRegion::read(std::uint64_t offset, Span to, const TransferOptions& options) const {
  return Internal::make<Transfer>(
      transfer::start(Internal::share<peer::Remote>(*this), Access::read, offset, to, options));
}

Transfer RemoteRegion::write(std::uint64_t offset, ConstSpan from,
                             const TransferOptions& options) const {
  return Internal::make<Transfer>(
      transfer::start(Internal::share<peer::Remote>(*this), Access::write, offset, from, options));
}

}  // namespace yonder
