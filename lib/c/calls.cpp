#include "c/calls.hpp"

namespace yonder::c {
namespace {

thread_local std::optional<Error> last_failure;

static_assert(YONDER_ERROR_UNSUPPORTED == static_cast<int>(ErrorCode::unsupported) &&
              YONDER_MEMORY_SIM == static_cast<int>(Memory::Kind::sim) &&
              YONDER_ACCESS_READ_WRITE == static_cast<int>(Access::read_write) &&
              YONDER_ROUTE_STAGED == static_cast<int>(Route::staged) &&
              YONDER_STATUS_FAILED == static_cast<int>(Status::failed) &&
              YONDER_LOG_DEBUG == static_cast<int>(LogLevel::debug) + 1);

}  // namespace

yonder_code note_failure() noexcept {
  last_failure = base::current_error();
  return static_cast<yonder_code>(last_failure->code());
}

std::size_t checked_size(std::size_t struct_size) {
  constexpr std::size_t largest = 4096;
  if (struct_size < sizeof struct_size || struct_size > largest ||
      struct_size % sizeof struct_size != 0) {
    base::fail(ErrorCode::invalid_argument, "a struct_size is ", struct_size,
               "; declare the struct with YONDER_STRUCT");
  }
  return struct_size;
}

void refuse_unknown_fields(const void* options, std::size_t size, std::size_t known) {
  const auto* bytes = static_cast<const char*>(options);
  if (size > known &&
      std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    base::fail(ErrorCode::unsupported, "an option is set that Yonder ", version(),
               " does not know; upgrade it");
  }
}

std::int64_t within(std::int64_t value, std::int64_t low, std::int64_t high, const char* name) {
  if (value < low || value > high) {
    base::fail(ErrorCode::invalid_argument, value, " is no value for ", name);
  }
  return value;
}

Memory memory_of(yonder_memory memory) {
  return {static_cast<Memory::Kind>(
              within(memory.kind, YONDER_MEMORY_HOST, YONDER_MEMORY_SIM, "a kind of memory")),
          memory.device};
}

GpuStream stream_of(yonder_stream stream) { return {memory_of(stream.gpu), stream.handle}; }

std::string bytes_of(const void* data, std::size_t size) {
  return size == 0 ? std::string()
                   : std::string(static_cast<const char*>(YONDER_GIVEN(data)), size);
}

}  // namespace yonder::c

// The views are of string literals, so they end in a zero byte.
const char* yonder_version() { return yonder::version().data(); }

const char* yonder_code_name(int32_t code) {
  return code == YONDER_OK ? "ok" : to_string(static_cast<yonder::ErrorCode>(code)).data();
}

const char* yonder_last_error() {
  return yonder::c::last_failure ? yonder::c::last_failure->what() : "";
}
