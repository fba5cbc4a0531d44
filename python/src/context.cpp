// Contexts, peers and regions.
#include "array.hpp"
#include "log_queue.hpp"

namespace yonder::python {
namespace {

using OpenContext = Closable<Context>;
using PeerPointer = std::shared_ptr<Peer>;
using RemotePointer = std::shared_ptr<RemoteRegion>;

std::shared_ptr<Context> use(const OpenContext& context) {
  std::shared_ptr<Context> open = context.get();
  if (!open) {
    throw Error(ErrorCode::context_closed, "the context was closed");
  }
  return open;
}

/// Reaches the context, then releases the GIL until the end of the expression.
class ContextWithoutGil {
 public:
  explicit ContextWithoutGil(const OpenContext& context) : context_(use(context)) {}

  Context* operator->() const { return context_.get(); }

 private:
  std::shared_ptr<Context> context_;
  ReleasedGil released_;
};

py::bytes bytes_of(const std::vector<std::byte>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

py::tuple tuple_of(const Counters& counters) {
  py::dict by_route;
  for (const Route route :
       {Route::direct, Route::local, Route::packed, Route::bounced, Route::staged}) {
    by_route[py::cast(to_string(route))] =
        py::make_tuple(counters.on(route).transfers, counters.on(route).bytes);
  }
  return py::make_tuple(by_route, counters.failed, seconds_of(counters.total_latency),
                        seconds_of(counters.max_latency));
}

py::tuple tuple_of(Notification notification) {
  return py::make_tuple(hold(std::move(notification.sender)), py::bytes(notification.message));
}

// In these two, `kind` is 0 to add, 1 to exchange, and 2 to compare and exchange.
std::uint64_t apply_here(const Region& region, int kind, std::uint64_t offset,
                         std::uint64_t expected, std::uint64_t value) {
  return kind == 0   ? region.fetch_add(offset, value)
         : kind == 1 ? region.exchange(offset, value)
                     : region.compare_exchange(offset, expected, value);
}

AnyFuture apply_there(const RemoteRegion& region, int kind, std::uint64_t offset,
                      std::uint64_t expected, std::uint64_t value) {
  return erase(kind == 0   ? region.fetch_add_async(offset, value)
               : kind == 1 ? region.exchange_async(offset, value)
                           : region.compare_exchange_async(offset, expected, value),
               std::mem_fn(&Future<std::uint64_t>::get));
}

/// Asks many regions whether they have closed, in one call.
struct RegionWatch {
  std::vector<RemotePointer> remotes;
};

template <typename Wanted>
AnyFuture open_one(const Peer& peer, const Wanted& wanted) {
  return erase(peer.open_async(wanted), [](const auto& future) { return hold(future.early()); });
}

template <typename Wanted>
AnyFuture open_many(const Peer& peer, const std::vector<Wanted>& wanted) {
  return erase(peer.open_all_async(wanted),
               [](const auto& future) { return hold_all(future.get()); });
}

ContextOptions options_of(const py::dict& given) {
  ContextOptions options;
  const auto take = [&]<typename Value>(const char* name, Value& option) {
    if (!given[name].is_none()) {
      if constexpr (std::is_same_v<Value, Duration>) {
        option = duration_of(given[name].cast<double>());
      } else {
        option = given[name].cast<Value>();
      }
    }
  };
  take("listen", options.listen);
  take("provider", options.provider);
  take("nics", options.nics);
  take("token", options.token);
  take("insecure", options.insecure);
  take("local", options.local);
  take("lanes", options.lanes);
  take("staging_limit", options.staging_limit);
  take("pack_below", options.pack_below);
  take("notification_limit", options.notification_limit);
  take("timeout", options.timeout);
  take("peer_timeout", options.peer_timeout);
  take("close_timeout", options.close_timeout);
  take("advertise", options.advertise);
  take("data_ports", options.data_ports);
  take("require_rdma", options.require_rdma);
  take("local_directory", options.local_directory);
  return options;
}

void bind_regions(py::module_& core) {
  py::class_<Descriptor>(core, "Descriptor")
      .def(py::init([](const std::string& bytes) {
        return Descriptor::deserialize(std::as_bytes(std::span(bytes)));
      }))
      .def("serialize",
           [](const Descriptor& descriptor) { return bytes_of(descriptor.serialize()); })
      .def("name", [](const Descriptor& descriptor) { return py::bytes(descriptor.name); })
      .def("metadata", [](const Descriptor& descriptor) { return py::bytes(descriptor.metadata); })
      .def("size", [](const Descriptor& descriptor) { return descriptor.size; })
      .def("access", [](const Descriptor& descriptor) { return to_string(descriptor.access); })
      .def("memory", [](const Descriptor& descriptor) { return to_string(descriptor.memory); });
  py::class_<Region, std::shared_ptr<Region>>(core, "Region")
      .def("descriptor", &Region::descriptor, py::return_value_policy::copy)
      .def("apply", &apply_here)
      .def("begin_close", &Region::begin_close, WithoutGil())
      .def("close", &Region::close, WithoutGil());
  py::class_<RemoteRegion, RemotePointer>(core, "RemoteRegion")
      .def("descriptor", &RemoteRegion::descriptor, py::return_value_policy::copy)
      .def("apply", &apply_there, WithoutGil())
      .def(
          "map",
          [](const RemoteRegion& remote, const std::string& memory) {
            return hold(remote.map(Memory::parse(memory)));
          },
          WithoutGil())
      .def("move", &move_array, WithoutGil());
  py::class_<RegionWatch>(core, "RegionWatch")
      .def(py::init<std::vector<RemotePointer>>())
      .def("any_closed", [](const RegionWatch& watch) {
        return std::ranges::any_of(watch.remotes, std::mem_fn(&RemoteRegion::closed));
      });
}

void bind_log(py::module_& core) {
  py::class_<LogQueue, std::shared_ptr<LogQueue>>(core, "LogQueue")
      .def(py::init(
          [](int level) { return std::make_shared<LogQueue>(static_cast<LogLevel>(level)); }))
      .def("take",
           [](LogQueue& queue) {
             LogQueue::Lines lines;
             {
               const ReleasedGil released;
               lines = queue.take();
             }
             py::list taken;
             for (const auto& [level, line] : lines) {
               taken.append(py::make_tuple(static_cast<int>(level), py::bytes(line)));
             }
             return taken;
           })
      .def("close", &LogQueue::close);
}

void bind_peer(py::module_& core) {
  py::class_<Peer, PeerPointer>(core, "Peer")
      .def("open", &open_one<Descriptor>, WithoutGil())
      .def("open", &open_one<std::string>, WithoutGil())
      .def("open_names", &open_many<std::string>, WithoutGil())
      .def("open_descriptors", &open_many<Descriptor>, WithoutGil())
      .def(
          "list",
          [](const Peer& peer) {
            return erase(peer.list_async(), std::mem_fn(&Future<std::vector<Descriptor>>::get));
          },
          WithoutGil())
      .def(
          "move",
          [](const Peer& peer, bool write, const Batch& batch, const TransferOptions& options) {
            const auto transfer =
                hold(write ? peer.write(batch, options) : peer.read(batch, options));
            return std::pair(transfer, transfer->status() == Status::done);
          },
          WithoutGil())
      .def(
          "metrics",
          [](const Peer& peer) {
            return erase(peer.metrics_async(), std::mem_fn(&Future<std::string>::get));
          },
          WithoutGil())
      .def("address", &Peer::address)
      .def("provider", &Peer::provider)
      .def("identity", &Peer::identity)
      .def("connected", &Peer::connected)
      .def("counters", [](const Peer& peer) { return tuple_of(peer.counters()); })
      .def(
          "wait_for_disconnect",
          [](const Peer& peer, double patience) {
            return peer.wait_for_disconnect(duration_of(patience));
          },
          WithoutGil())
      .def("disconnect", &Peer::disconnect, WithoutGil());
}

}  // namespace

void bind_context(py::module_& core) {
  bind_regions(core);
  bind_log(core);
  bind_peer(core);
  using Spec = std::tuple<std::string, AddressAndSize, int, std::string>;
  py::class_<OpenContext>(core, "Context")
      .def(py::init([](const py::dict& given, const std::shared_ptr<LogQueue>& log) {
        ContextOptions options = options_of(given);
        if (log) {
          options.log_level = log->level();
          options.log = [log](LogLevel level, std::string_view line) { log->put(level, line); };
        }
        const ReleasedGil released;
        return std::make_unique<OpenContext>(Context(options));
      }))
      .def("close", &OpenContext::close)
      .def("address",
           [](const OpenContext& context) { return std::string(use(context)->address()); })
      .def("allocate",
           [](const OpenContext& context, std::uint64_t size, const std::string& memory) {
             return hold(ContextWithoutGil(context)->allocate(size, Memory::parse(memory)));
           })
      .def("register",
           [](const OpenContext& context, AddressAndSize memory) {
             return std::make_unique<Closable<Registration>>(
                 ContextWithoutGil(context)->register_memory(span_of(memory)));
           })
      .def("expose_all",
           [](const OpenContext& context, const std::vector<Spec>& given) {
             std::vector<RegionSpec> specs;
             specs.reserve(given.size());
             for (const auto& [name, memory, access, metadata] : given) {
               specs.push_back({name, span_of(memory), static_cast<Access>(access), metadata});
             }
             return hold_all(ContextWithoutGil(context)->expose_all(specs));
           })
      .def("identity", [](const OpenContext& context) { return use(context)->identity(); })
      .def("connect",
           [](const OpenContext& context, const std::string& address,
              std::optional<double> timeout) {
             return erase(ContextWithoutGil(context)->connect_async(address, duration_of(timeout)),
                          [](const auto& future) { return hold(future.early()); });
           })
      .def("accept",
           [](const OpenContext& context, double patience) {
             return hold(ContextWithoutGil(context)->accept(duration_of(patience)));
           })
      .def("receive",
           [](const OpenContext& context, double patience) -> py::object {
             std::optional<Notification> received =
                 ContextWithoutGil(context)->receive(duration_of(patience));
             return received ? py::object(tuple_of(std::move(*received))) : py::none();
           })
      .def("on_notification",
           [](const OpenContext& context, const std::string& prefix, py::function function) {
             use(context)->on_notification(prefix, [callback = PythonCallback(std::move(function))](
                                                       Notification notification) {
               callback([&] { return tuple_of(std::move(notification)); });
             });
           })
      .def("event_fd", [](const OpenContext& context) { return use(context)->event_fd(); })
      .def("counters",
           [](const OpenContext& context) { return tuple_of(use(context)->counters()); })
      .def("metrics",
           [](const OpenContext& context) { return ContextWithoutGil(context)->metrics(); })
      .def("staging_bytes",
           [](const OpenContext& context) { return use(context)->staging_bytes(); });
}

}  // namespace yonder::python
