// Contexts, memory and peers.
#include "c/calls.hpp"

using namespace yonder;     // NOLINT(google-build-using-namespace)
using namespace yonder::c;  // NOLINT(google-build-using-namespace)

namespace {

yonder_memory to_c(Memory memory) { return {static_cast<int32_t>(memory.kind), memory.device}; }

yonder_counters to_c(const Counters& counters) {
  yonder_counters result{};
  for (std::size_t route = 0; route < counters.by_route.size(); ++route) {
    result.transfers[route] = counters.by_route[route].transfers;
    result.bytes[route] = counters.by_route[route].bytes;
  }
  result.failed = counters.failed;
  result.total_latency = counters.total_latency.count();
  result.max_latency = counters.max_latency.count();
  return result;
}

const char* kept_for_this_thread(std::string metrics) {
  thread_local std::string kept;
  kept = std::move(metrics);
  return kept.c_str();
}

ContextOptions options_of(const yonder_context_options& given) {
  // A program built against release 0.1 may set this word to see whether later options are refused.
  refuse_unknown_fields(&given.reserved, sizeof given.reserved, 0);
  ContextOptions options{.listen = text_of(given.listen),
                         .provider = text_of(given.provider),
                         .nics = base::split(text_of(given.nics), ','),
                         .token = text_of(given.token),
                         .insecure = given.insecure != 0,
                         .lanes = given.lanes,
                         .advertise = text_of(given.advertise),
                         .data_ports = text_of(given.data_ports),
                         .require_rdma = given.require_rdma != 0,
                         .local_directory = text_of(given.local_directory)};
  const auto take = [](auto& option, auto value) {
    if (value != decltype(value)()) {
      option = value;
    }
  };
  take(options.staging_limit, given.staging_limit);
  take(options.pack_below, given.pack_below);
  take(options.notification_limit, given.notification_limit);
  take(options.timeout, Duration(given.timeout));
  take(options.peer_timeout, Duration(given.peer_timeout));
  take(options.close_timeout, Duration(given.close_timeout));
  if (within(given.local, YONDER_DEFAULT, YONDER_SWITCH_ON, "the option local") != YONDER_DEFAULT) {
    options.local = given.local == YONDER_SWITCH_ON;
  }
  if (within(given.log_level, YONDER_DEFAULT, YONDER_LOG_DEBUG, "the option log_level") !=
      YONDER_DEFAULT) {
    options.log_level = static_cast<LogLevel>(given.log_level - 1);
  }
  if (given.log != nullptr) {
    options.log = [log = given.log, user = given.log_user](LogLevel level, std::string_view line) {
      log(user, static_cast<int32_t>(level) + 1, std::string(line).c_str());
    };
  }
  return options;
}

}  // namespace

yonder_code yonder_memory_parse(const char* text, yonder_memory* memory) {
  return give(memory, [&] { return to_c(Memory::parse(YONDER_GIVEN(text))); });
}

yonder_code yonder_memory_best_gpu(yonder_memory* memory) {
  return give(memory, [] { return to_c(Memory::best_gpu()); });
}

yonder_code yonder_memory_of(const void* pointer, yonder_memory* memory) {
  return give(memory, [&] { return to_c(Memory::of(pointer)); });
}

yonder_code yonder_memory_available(yonder_memory* memories, size_t capacity, size_t* count) {
  return give(count, [&] {
    const std::span room = YONDER_ARRAY(memories, capacity);
    const std::vector<Memory> all = Memory::available();
    for (std::size_t i = 0; i < std::min(room.size(), all.size()); ++i) {
      room[i] = to_c(all[i]);
    }
    return all.size();
  });
}

yonder_code yonder_copy(void* to, const void* from, uint64_t size) {
  return attempt([&] { copy(Span(to, size), ConstSpan(from, size)); });
}

yonder_code yonder_context_create(const yonder_context_options* options, yonder_context** context) {
  return give_handle(context, [&] { return Context(options_of(read_struct(options))); });
}

void yonder_context_destroy(yonder_context* context) { delete context; }

const char* yonder_context_address(const yonder_context* context) {
  return context != nullptr ? context->value.address().c_str() : "";
}

yonder_code yonder_context_identity(const yonder_context* context, uint64_t* identity) {
  return give(identity, [&] { return YONDER_GIVEN(context)->value.identity(); });
}

yonder_code yonder_context_counters(const yonder_context* context, yonder_counters* counters) {
  return give_struct(counters, [&] { return to_c(YONDER_GIVEN(context)->value.counters()); });
}

yonder_code yonder_context_metrics(const yonder_context* context, const char** text) {
  return give(text, [&] { return kept_for_this_thread(YONDER_GIVEN(context)->value.metrics()); });
}

yonder_code yonder_context_staging_bytes(const yonder_context* context, uint64_t* bytes) {
  return give(bytes, [&] { return YONDER_GIVEN(context)->value.staging_bytes(); });
}

yonder_code yonder_allocate(const yonder_context* context, uint64_t size, yonder_memory memory,
                            yonder_buffer** buffer) {
  return give_handle(
      buffer, [&] { return YONDER_GIVEN(context)->value.allocate(size, memory_of(memory)); });
}

void* yonder_buffer_data(const yonder_buffer* buffer) {
  return buffer != nullptr ? buffer->value.data() : nullptr;
}

uint64_t yonder_buffer_size(const yonder_buffer* buffer) {
  return buffer != nullptr ? buffer->value.size() : 0;
}

void yonder_buffer_destroy(yonder_buffer* buffer) { delete buffer; }

yonder_code yonder_register(const yonder_context* context, void* data, uint64_t size,
                            yonder_registration** registration) {
  return give_handle(registration, [&] {
    return YONDER_GIVEN(context)->value.register_memory({data, size});
  });
}

void yonder_registration_destroy(yonder_registration* registration) { delete registration; }

yonder_code yonder_connect(const yonder_context* context, const char* address, int64_t timeout,
                           yonder_peer** peer) {
  return give_handle(peer, [&] {
    return YONDER_GIVEN(context)->value.connect(YONDER_GIVEN(address), timeout_of(timeout));
  });
}

yonder_code yonder_accept(const yonder_context* context, int64_t timeout, yonder_peer** peer) {
  return give_handle(peer,
                     [&] { return YONDER_GIVEN(context)->value.accept(timeout_of(timeout)); });
}

const char* yonder_peer_address(const yonder_peer* peer) {
  return peer != nullptr ? peer->value.address().c_str() : "";
}

const char* yonder_peer_provider(const yonder_peer* peer) {
  const char* provider = "";
  attempt([&] { provider = YONDER_GIVEN(peer)->value.provider().c_str(); });
  return provider;
}

yonder_code yonder_peer_identity(const yonder_peer* peer, uint64_t* identity) {
  return give(identity, [&] { return YONDER_GIVEN(peer)->value.identity(); });
}

yonder_code yonder_peer_counters(const yonder_peer* peer, yonder_counters* counters) {
  return give_struct(counters, [&] { return to_c(YONDER_GIVEN(peer)->value.counters()); });
}

yonder_code yonder_peer_metrics(const yonder_peer* peer, const char** text) {
  return give(text, [&] { return kept_for_this_thread(YONDER_GIVEN(peer)->value.metrics()); });
}

int yonder_peer_wait_for_disconnect(const yonder_peer* peer, int64_t patience) {
  return peer == nullptr || peer->value.wait_for_disconnect(Duration(patience)) ? 1 : 0;
}

yonder_code yonder_peer_disconnect(const yonder_peer* peer) {
  return attempt([&] { YONDER_GIVEN(peer)->value.disconnect(); });
}

void yonder_peer_destroy(yonder_peer* peer) { delete peer; }
