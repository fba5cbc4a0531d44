#include "yonder/descriptor.hpp"

#include <sodium.h>

#include <array>

#include "base/bytes.hpp"
#include "wire/codec.hpp"

namespace yonder {
namespace {

constexpr std::uint32_t magic = 0x52444e59;  // "YNDR"
constexpr std::uint16_t format_version = 1;

using Checksum = std::array<unsigned char, crypto_shorthash_siphash24_BYTES>;

/// The checksum detects damage, not forgery: the owner checks whatever it is asked to open.
Checksum checksum(base::ByteView bytes) {
  const std::array<unsigned char, crypto_shorthash_siphash24_KEYBYTES> key{};
  Checksum sum;
  crypto_shorthash_siphash24(sum.data(), reinterpret_cast<const unsigned char*>(bytes.data()),
                             bytes.size(), key.data());
  return sum;
}

}  // namespace

std::string_view to_string(Access access) noexcept {
  switch (access) {
    case Access::read:
      return "read";
    case Access::write:
      return "write";
    case Access::read_write:
      return "read_write";
  }
  return "unknown";
}

std::vector<std::byte> Descriptor::serialize() const {
  base::Bytes bytes;
  base::Writer out(bytes);
  out.put(magic).put(format_version);
  wire::put(out, *this);
  out.put(checksum(bytes));
  return bytes;
}

Descriptor Descriptor::deserialize(std::span<const std::byte> bytes) {
  base::Reader in(bytes, ErrorCode::invalid_argument, "the serialised descriptor");
  in.require(in.get<std::uint32_t>() == magic, "it does not start with 'YNDR'");
  if (const auto version = in.get<std::uint16_t>(); version != format_version) {
    base::fail(ErrorCode::invalid_argument, "the serialised descriptor has format version ",
               version, " and this library reads version ", format_version, "; upgrade Yonder");
  }
  auto descriptor = wire::decode<Descriptor>(in);
  const Checksum expected = checksum(bytes.first(bytes.size() - in.rest().size()));
  in.require(in.get<Checksum>() == expected, "its checksum is wrong");
  in.require(in.rest().empty(), "more bytes follow its end");
  return descriptor;
}

}  // namespace yonder
