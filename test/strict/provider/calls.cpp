// Reduces the many forms of fi_rma and fi_msg calls to Endpoint::post.
#include "endpoint.hpp"

namespace strict {
namespace {

using std::size_t;
using std::uint64_t;

ssize_t post(fid_ep* endpoint, const Call& call) {
  return locked<&Endpoint::post, ssize_t>(endpoint, call);
}

Call call_of(uint64_t action, std::span<const iovec> local, void* const* descriptors,
             fi_addr_t peer, void* context) {
  Call call;
  call.action = action;
  call.local = local;
  call.descriptors = descriptors;
  call.peer = peer;
  call.context = context;
  return call;
}

Call with_data(Call call, uint64_t data) {
  call.flags |= FI_REMOTE_CQ_DATA;
  call.data = data;
  return call;
}

Call injection(uint64_t action, const iovec& range, fi_addr_t peer) {
  Call call = call_of(action, {&range, 1}, nullptr, peer, nullptr);
  call.flags = FI_INJECT;
  call.adds_default_flags = false;
  call.silent = true;
  return call;
}

template <class Description>
Call described(uint64_t action, const Description& message, uint64_t flags) {
  Call call = call_of(action, {message.msg_iov, message.iov_count}, message.desc, message.addr,
                      message.context);
  call.data = (flags & FI_REMOTE_CQ_DATA) != 0 ? message.data : 0;
  call.flags = flags;
  call.adds_default_flags = false;
  return call;
}

ssize_t post_rma(fid_ep* endpoint, Call call, uint64_t address, uint64_t key) {
  fi_rma_iov segment{address, 0, key};
  for (const iovec& range : call.local) {
    segment.len += range.iov_len;
  }
  call.remote = {&segment, 1};
  return post(endpoint, call);
}

template <uint64_t Action>
ssize_t rma_vector(fid_ep* endpoint, const iovec* ranges, void** descriptors, size_t count,
                   fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return post_rma(endpoint, call_of(Action, {ranges, count}, descriptors, peer, context), address,
                  key);
}

template <uint64_t Action, class Bytes>
ssize_t rma_single(fid_ep* endpoint, Bytes* bytes, size_t size, void* descriptor, fi_addr_t peer,
                   uint64_t address, uint64_t key, void* context) {
  const iovec range = range_of(bytes, size);
  return rma_vector<Action>(endpoint, &range, &descriptor, 1, peer, address, key, context);
}

template <uint64_t Action>
ssize_t rma_described(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
  Call call = described(Action, *message, flags);
  call.remote = {message->rma_iov, message->rma_iov_count};
  return post(endpoint, call);
}

ssize_t write_inject(fid_ep* endpoint, const void* bytes, size_t size, fi_addr_t peer,
                     uint64_t address, uint64_t key) {
  const iovec range = range_of(bytes, size);
  return post_rma(endpoint, injection(FI_WRITE, range, peer), address, key);
}

ssize_t write_data(fid_ep* endpoint, const void* bytes, size_t size, void* descriptor,
                   uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  const iovec range = range_of(bytes, size);
  const Call call = call_of(FI_WRITE, {&range, 1}, &descriptor, peer, context);
  return post_rma(endpoint, with_data(call, data), address, key);
}

ssize_t write_inject_data(fid_ep* endpoint, const void* bytes, size_t size, uint64_t data,
                          fi_addr_t peer, uint64_t address, uint64_t key) {
  const iovec range = range_of(bytes, size);
  return post_rma(endpoint, with_data(injection(FI_WRITE, range, peer), data), address, key);
}

template <uint64_t Action>
ssize_t message_vector(fid_ep* endpoint, const iovec* ranges, void** descriptors, size_t count,
                       fi_addr_t peer, void* context) {
  return post(endpoint, call_of(Action, {ranges, count}, descriptors, peer, context));
}

template <uint64_t Action, class Bytes>
ssize_t message_single(fid_ep* endpoint, Bytes* bytes, size_t size, void* descriptor,
                       fi_addr_t peer, void* context) {
  const iovec range = range_of(bytes, size);
  return message_vector<Action>(endpoint, &range, &descriptor, 1, peer, context);
}

template <uint64_t Action>
ssize_t message_described(fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
  return post(endpoint, described(Action, *message, flags));
}

ssize_t send_inject(fid_ep* endpoint, const void* bytes, size_t size, fi_addr_t peer) {
  const iovec range = range_of(bytes, size);
  return post(endpoint, injection(FI_SEND, range, peer));
}

ssize_t send_data(fid_ep* endpoint, const void* bytes, size_t size, void* descriptor, uint64_t data,
                  fi_addr_t peer, void* context) {
  const iovec range = range_of(bytes, size);
  return post(endpoint, with_data(call_of(FI_SEND, {&range, 1}, &descriptor, peer, context), data));
}

ssize_t send_inject_data(fid_ep* endpoint, const void* bytes, size_t size, uint64_t data,
                         fi_addr_t peer) {
  const iovec range = range_of(bytes, size);
  return post(endpoint, with_data(injection(FI_SEND, range, peer), data));
}

}  // namespace

fi_ops_rma& rma_calls() {
  static fi_ops_rma table{.size = sizeof table,
                          .read = rma_single<FI_READ>,
                          .readv = rma_vector<FI_READ>,
                          .readmsg = rma_described<FI_READ>,
                          .write = rma_single<FI_WRITE>,
                          .writev = rma_vector<FI_WRITE>,
                          .writemsg = rma_described<FI_WRITE>,
                          .inject = write_inject,
                          .writedata = write_data,
                          .injectdata = write_inject_data};
  return table;
}

fi_ops_msg& message_calls() {
  static fi_ops_msg table{.size = sizeof table,
                          .recv = message_single<FI_RECV>,
                          .recvv = message_vector<FI_RECV>,
                          .recvmsg = message_described<FI_RECV>,
                          .send = message_single<FI_SEND>,
                          .sendv = message_vector<FI_SEND>,
                          .sendmsg = message_described<FI_SEND>,
                          .inject = send_inject,
                          .senddata = send_data,
                          .injectdata = send_inject_data};
  return table;
}

}  // namespace strict
