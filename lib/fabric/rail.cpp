#include "fabric/rail.hpp"

#include "fabric/rail_state.hpp"

namespace yonder::fabric {

Rail::Rail(const Provider& provider, unsigned number, base::PortRange data_ports)
    : number_(number), state_(std::make_unique<RailState>(provider, data_ports)) {}

Rail::~Rail() = default;

const Provider& Rail::provider() const { return state_->provider; }

const std::shared_ptr<Registrar>& Rail::registrar() const { return state_->registrar; }

bool Rail::has_descriptors() const { return state_->wait_object != FI_WAIT_NONE; }

bool Rail::confirms_delivery() const { return state_->confirms_delivery; }

void Rail::listen() {
  if (state_->events) {
    state_->listen();
  }
}

bool Rail::poll() {
  if (!state_->connecting.empty()) {
    state_->poll_events();
  }
  return state_->poll_completions();
}

void Rail::poll_connections() { state_->poll_events(); }

bool Rail::prepare_to_sleep(std::vector<pollfd>& watched) {
  RailState& self = *state_;
  if (!has_descriptors()) {
    return true;
  }
  const RailState::Access access(self);
  if (!access) {
    return false;
  }
  fid* queue = &self.completions->fid;
  if (fi_trywait(self.fabric.get(), &queue, 1) == -FI_EAGAIN) {
    return false;
  }
  if (self.wait_object == FI_WAIT_FD) {
    watched.push_back({self.wait_fd, POLLIN, 0});
    return true;
  }
  const std::size_t first = watched.size();
  fi_wait_pollfd wanted{0, 1, nullptr};
  do {
    watched.resize(first + wanted.nfds);
    wanted.fd = &watched[first];
  } while (fi_control(queue, FI_GETWAIT, &wanted) == -FI_ETOOSMALL);
  // The first descriptor wakes threads that block inside libfabric. Only they reset it, so it would
  // stay readable here.
  watched[first].fd = -1;
  return true;
}

bool Rail::needs_polling() const {
  const RailState& self = *state_;
  return !self.connecting.empty() || !self.backlogged.empty() || self.setups > 0 ||
         (!has_descriptors() && self.in_flight > 0);
}

std::shared_ptr<Rail> Rails::get(const Provider& provider, unsigned number) {
  const base::Lock one_at_a_time(opening_);
  {
    const base::Lock lock(mutex_);
    for (const auto& rail : rails_) {
      if (rail->number() == number && rail->provider().identity == provider.identity) {
        return rail;
      }
    }
  }
  auto opened = std::make_shared<Rail>(provider, number, data_ports_);
  const base::Lock lock(mutex_);
  return rails_.emplace_back(std::move(opened));
}

std::shared_ptr<Rail> Rails::for_lane(const Provider& provider, unsigned number) {
  return provider.offer.host_only() ? std::make_shared<Rail>(provider, number)
                                    : get(provider, number);
}

std::vector<std::shared_ptr<Registrar>> Rails::registrars() const {
  std::vector<std::shared_ptr<Registrar>> found;
  const base::Lock lock(mutex_);
  for (const auto& rail : rails_) {
    if (rail->number() == 0 && rail->registrar()) {
      found.push_back(rail->registrar());
    }
  }
  return found;
}

std::vector<std::shared_ptr<Rail>> Rails::all() const {
  const base::Lock lock(mutex_);
  return rails_;
}

void Rails::clear() {
  std::vector<std::shared_ptr<Rail>> closing;
  const base::Lock lock(mutex_);
  closing.swap(rails_);
}

}  // namespace yonder::fabric
