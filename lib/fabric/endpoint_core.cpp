#include "fabric/endpoint_core.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace yonder::fabric {
namespace {

// These options are newer than libfabric 1.17's headers.
constexpr int cuda_api_permitted = 10;
constexpr int shared_memory_permitted = 11;

/// A provider's own CUDA copy would wait for a stream that waits for the transfer. And its own
/// shared memory would lack what Yonder does for shm. A provider that needs them refuses.
void keep_to_the_nic(fid_ep& endpoint) {
  const bool permitted = false;
  for (const int option : {cuda_api_permitted, shared_memory_permitted}) {
    fi_setopt(&endpoint.fid, FI_OPT_ENDPOINT, option, &permitted, sizeof permitted);
  }
}

std::string key_of(const base::Bytes& address) {
  return {reinterpret_cast<const char*>(address.data()), address.size()};
}

}  // namespace

std::array<std::byte, max_address_size + 1> padded(base::ByteView address) {
  std::array<std::byte, max_address_size + 1> result{};
  std::copy_n(address.begin(), std::min(address.size(), max_address_size), result.begin());
  return result;
}

EndpointCore::~EndpointCore() {
  close_regions();
  close();
  if (registrar && registrar != rail_.registrar) {
    registrar->retire();
  }
}

void EndpointCore::open(const fi_info& info) {
  if (is_opened_) {
    return;
  }
  close_regions();
  if (rail_.events) {
    enable(*duplicate(&info));
  } else {
    rail_.on_data_port([this](fi_info& at_port) {
      try {
        enable(at_port);
      } catch (const Error&) {
        // rxm crashes if it is polled while it has an endpoint that is bound but not enabled.
        close();
        throw;
      }
    });
  }
  registrar = rail_.registrar
                  ? rail_.registrar
                  : std::make_shared<Registrar>(*rail_.info, rail_.domain.get(), endpoint.get());
  flush_region_ =
      registrar->add({reinterpret_cast<std::byte*>(flush_words_.data()), sizeof flush_words_},
                     {.destination = true, .remote_read = true});
  name = listens() ? name_of(endpoint->fid) : base::Bytes();
  flush_key = flush_region_->key();
  is_opened_ = true;
}

void EndpointCore::enable(fi_info& info) {
  endpoint = open_object<fid_ep>("fi_endpoint", [&](fid_ep** out) {
    return rail_.name_limit(fi_endpoint(rail_.domain.get(), &info, out, nullptr));
  });
  identity = &endpoint->fid;
  if (rail_.events) {
    check(fi_ep_bind(endpoint.get(), &rail_.events->fid, 0), "fi_ep_bind");
  } else {
    const bool is_on_nic = rail_.provider.offer.is_rdma && !rail_.provider.offer.layered();
    fi_av_attr attributes{};
    attributes.type = info.domain_attr->av_type;
    // The software providers' vectors grow, and their default size would waste memory.
    attributes.count = is_on_nic ? 0 : 1;
    addresses_ = open_object<fid_av>("fi_av_open", [&](fid_av** out) {
      return fi_av_open(rail_.domain.get(), &attributes, out, nullptr);
    });
    check(fi_ep_bind(endpoint.get(), &addresses_->fid, 0), "fi_ep_bind");
    if (is_on_nic) {
      keep_to_the_nic(*endpoint);
    }
  }
  check(fi_ep_bind(endpoint.get(), &rail_.completions->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(rail_.name_limit(fi_enable(endpoint.get())), "fi_enable");
}

fi_addr_t EndpointCore::insert(const base::Bytes& address) {
  const std::string key = key_of(address);
  Entry entry = peers_.contains(key) ? peers_[key] : Entry();
  if (entry.uses++ == 0 && addresses_) {
    const int count =
        fi_av_insert(addresses_.get(), padded(address).data(), 1, &entry.address, 0, nullptr);
    check(count == 0 ? -FI_EINVAL : count, "fi_av_insert");
  }
  peers_[key] = entry;
  return entry.address;
}

void EndpointCore::remove(const base::Bytes& address) {
  if (const auto found = peers_.find(key_of(address));
      found != peers_.end() && addresses_ && --found->second.uses == 0) {
    fi_av_remove(addresses_.get(), &found->second.address, 1, 0);
    peers_.erase(found);
  }
}

void EndpointCore::close_regions() {
  if (registrar && registrar != rail_.registrar) {
    registrar->close();
  }
}

void EndpointCore::close() {
  endpoint.reset();
  addresses_.reset();
  flush_region_.reset();
}

RmaPiece EndpointCore::flush_from(const ImportedKey& peer) {
  return {reinterpret_cast<std::byte*>(&flush_words_[1]),
          flush_region_->descriptor(),
          {peer.base(), peer.key()},
          1};
}

}  // namespace yonder::fabric
