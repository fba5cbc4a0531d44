// Connects, opens and atomics that return at once.
#include "c/calls.hpp"

using namespace yonder;     // NOLINT(google-build-using-namespace)
using namespace yonder::c;  // NOLINT(google-build-using-namespace)

namespace {

template <typename Value>
void give_operation(yonder_transfer** operation, Future<Value> future) {
  if (operation != nullptr) {
    *operation = new yonder_transfer{std::move(future)};
  }
}

template <typename Handle, typename Start>
yonder_code give_early(Handle** out, yonder_transfer** operation, const Start& start) {
  return give(out, [&] {
    auto future = start();
    auto handle = std::make_unique<Handle>(Handle{future.early()});
    give_operation(operation, std::move(future));
    return handle.release();
  });
}

}  // namespace

yonder_code yonder_connect_async(const yonder_context* context, const char* address,
                                 int64_t timeout, yonder_peer** peer, yonder_transfer** operation) {
  return give_early(peer, operation, [&] {
    return YONDER_GIVEN(context)->value.connect_async(YONDER_GIVEN(address), timeout_of(timeout));
  });
}

yonder_code yonder_open_async(const yonder_peer* peer, const char* name, yonder_remote** remote,
                              yonder_transfer** operation) {
  return give_early(remote, operation,
                    [&] { return YONDER_GIVEN(peer)->value.open_async(YONDER_GIVEN(name)); });
}

yonder_code yonder_open_descriptor_async(const yonder_peer* peer,
                                         const yonder_descriptor* descriptor,
                                         yonder_remote** remote, yonder_transfer** operation) {
  return give_early(remote, operation, [&] {
    return YONDER_GIVEN(peer)->value.open_async(YONDER_GIVEN(descriptor)->value);
  });
}

yonder_code yonder_remote_atomic_async(const yonder_remote* remote, int32_t kind, uint64_t offset,
                                       uint64_t expected, uint64_t value,
                                       yonder_transfer** operation) {
  return attempt([&] {
    const RemoteRegion& region = YONDER_GIVEN(remote)->value;
    within(kind, YONDER_ATOMIC_FETCH_ADD, YONDER_ATOMIC_COMPARE_EXCHANGE, "an atomic operation");
    give_operation(operation, kind == YONDER_ATOMIC_FETCH_ADD
                                  ? region.fetch_add_async(offset, value)
                              : kind == YONDER_ATOMIC_EXCHANGE
                                  ? region.exchange_async(offset, value)
                                  : region.compare_exchange_async(offset, expected, value));
  });
}

yonder_code yonder_transfer_old_value(const yonder_transfer* operation, uint64_t* old_value) {
  return give(old_value, [&] {
    const auto* atomic = std::get_if<Future<std::uint64_t>>(&YONDER_GIVEN(operation)->value);
    if (atomic == nullptr) {
      base::fail(ErrorCode::invalid_argument, "only an atomic has an old value");
    }
    return atomic->get();
  });
}
