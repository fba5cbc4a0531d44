// Access to the tcp provider, which carries this provider's frames.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "nic.hpp"
#include "object.hpp"

namespace strict {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

struct FidCloser {
  template <class Fid>
  void operator()(Fid* handle) const {
    fi_close(&handle->fid);
  }
};
template <class Fid>
using Owned = std::unique_ptr<Fid, FidCloser>;

/// Fixed, so that tcp fills in no field that the oldest supported headers lack.
std::uint32_t tcp_api_version();

/// Copies one entry; null gives an empty one.
Info copy_info(const fi_info* info);

/// Sets an address or name of an fi_info to a copy that fi_freeinfo can free.
void set_address(void*& field, std::size_t& field_size, const void* address, std::size_t size);
void set_name(char*& field, const char* name);

/// The size of an IPv4 or IPv6 socket address, else 0.
std::size_t address_size(const void* address);

/// tcp's connected endpoints for the addresses and fabric in `hints`, even if FI_PROVIDER hides
/// tcp.
Info find_tcp(const char* node, const char* service, std::uint64_t flags, const fi_info* hints);

/// The tcp entry under one of this provider's entries.
Info tcp_under(const fi_info& info);

/// A connection event of the tcp provider, or an error if `error` is set.
struct TcpEvent {
  std::uint32_t type = 0;
  int error = 0;
  Info request{};
  std::vector<std::byte> data{};
};

/// A tcp event queue that passes each event to the handler of its endpoint, and holds it back while
/// the link of that endpoint is silent.
class TcpEvents : Pinned {
 public:
  using Handler = std::function<void(TcpEvent&)>;

  explicit TcpEvents(fid_fabric& fabric);

  [[nodiscard]] fid* queue() const { return &queue_->fid; }
  void subscribe(const fid* source, const Nic& nic, Handler handler);
  /// Returns the connection requests that were still held back.
  std::vector<Info> unsubscribe(const fid* source);

  /// Makes a call that sends something, such as fi_connect, once the link of `source` is not
  /// silent. If the call had to wait, its failure becomes an event.
  int call(const fid* source, std::function<int()> action);
  /// Passes on an event as if tcp had reported it.
  void raise(const fid* source, TcpEvent event);

  void dispatch();
  /// Whether a link has returned whose calls or events are held back.
  [[nodiscard]] bool is_due() const;

 private:
  struct Subscriber {
    const Nic* nic;
    Handler handler;
  };

  /// An event, or a call if `action` is set.
  struct Held {
    const fid* source;
    TcpEvent event;
    std::function<int()> action;
  };

  const fid* read(TcpEvent& event);
  [[nodiscard]] bool is_silent(const fid* source) const;

  Owned<fid_eq> queue_;
  std::unordered_map<const fid*, Subscriber> subscribers_;
  std::list<Held> held_;
};

/// A tcp passive endpoint.
class TcpListener : Pinned {
 public:
  TcpListener(fid_fabric& fabric, fi_info& info);
  ~TcpListener();

  [[nodiscard]] fid_pep* get() const { return listener_.get(); }
  void listen(TcpEvents& events, const Nic& nic, TcpEvents::Handler on_request);

 private:
  Owned<fid_pep> listener_;
  TcpEvents* events_ = nullptr;
};

}  // namespace strict
