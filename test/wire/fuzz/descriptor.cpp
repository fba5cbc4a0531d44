#include "yonder/descriptor.hpp"

#include <sodium.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "fuzz/verdict.hpp"

namespace yonder::mock {
namespace {

void parse(base::ByteView bytes) {
  try {
    const base::Bytes again = Descriptor::deserialize(bytes).serialize();
    insist(std::equal(bytes.begin(), bytes.end(), again.begin(), again.end()),
           "a descriptor has one encoding");
  } catch (const Error& refusal) {
    insist(refusal.code() == ErrorCode::invalid_argument, "a bad descriptor is invalid_argument");
  }
}

/// No mutation would hit on the right checksum.
base::Bytes with_checksum(base::ByteView bytes) {
  const std::array<unsigned char, crypto_shorthash_siphash24_KEYBYTES> key{};
  std::array<unsigned char, crypto_shorthash_siphash24_BYTES> sum{};
  const base::ByteView body = bytes.first(bytes.size() - std::min(bytes.size(), sum.size()));
  crypto_shorthash_siphash24(sum.data(), reinterpret_cast<const unsigned char*>(body.data()),
                             body.size(), key.data());
  base::Bytes result;
  base::Writer(result).raw(body).put(sum);
  return result;
}

}  // namespace
}  // namespace yonder::mock

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto bytes = std::as_bytes(std::span(data, size));
  yonder::mock::parse(bytes);
  yonder::mock::parse(yonder::mock::with_checksum(bytes));
  return 0;
}
