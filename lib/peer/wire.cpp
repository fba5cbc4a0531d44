#include "peer/wire.hpp"

#include "fabric/endpoint.hpp"

namespace yonder::peer {
namespace {

constexpr std::size_t max_text = 4096;

void put_fields(base::Writer& out, const Descriptor& descriptor, std::span<const RemoteKey> keys) {
  out.put(descriptor.owner).put(descriptor.id).put(descriptor.size).put(descriptor.access);
  put_memory(out, descriptor.memory);
  out.text(descriptor.name).text(descriptor.metadata).count(keys.size());
  for (const RemoteKey& key : keys) {
    fabric::put_key(out, key);
  }
}

}  // namespace

void put_memory(base::Writer& out, Memory memory) {
  out.put(memory.kind).put(static_cast<std::uint16_t>(memory.device));
}

Memory get_memory(base::Reader& in) {
  const Memory memory{in.get<Memory::Kind>(), in.get<std::uint16_t>()};
  in.require(memory.kind <= Memory::Kind::sim, "it names an unknown kind of memory");
  return memory;
}

void put_descriptor(base::Writer& out, const Descriptor& descriptor) {
  put_fields(out, descriptor, descriptor.keys);
}

void put_descriptor(base::Writer& out, const Descriptor& descriptor, const RemoteKey* key) {
  put_fields(out, descriptor, std::span(key, key != nullptr ? 1 : 0));
}

Descriptor get_descriptor(base::Reader& in) {
  Descriptor descriptor;
  descriptor.owner = in.get<std::uint64_t>();
  descriptor.id = in.get<std::uint64_t>();
  descriptor.size = in.get<std::uint64_t>();
  descriptor.access = in.get<Access>();
  in.require(descriptor.access >= Access::read && descriptor.access <= Access::read_write,
             "it names unknown rights");
  descriptor.memory = get_memory(in);
  descriptor.name = in.text();
  in.require(descriptor.name.size() <= limit::name_bytes, "the name is too long");
  descriptor.metadata = in.text();
  in.require(descriptor.metadata.size() <= limit::metadata_bytes, "the metadata is too long");
  constexpr std::size_t smallest_key = 20;
  descriptor.keys.resize(in.count(smallest_key));
  for (RemoteKey& key : descriptor.keys) {
    key = fabric::get_key(in);
  }
  return descriptor;
}

void put_error(base::Writer& out, const Error& error) {
  out.put(static_cast<std::uint16_t>(error.code()));
  out.text(std::string_view(error.what()).substr(0, max_text));
}

Error get_error(base::Reader& in) {
  auto code = static_cast<ErrorCode>(in.get<std::uint16_t>());
  if (to_string(code) == "unknown") {
    code = ErrorCode::system_failure;
  }
  return {code, std::string(in.text().substr(0, max_text))};
}

void put_reason(base::Writer& out, const base::Reason& reason) {
  out.text(reason ? std::string_view(*reason) : std::string_view());
}

base::Reason get_reason(base::Reader& in, std::string_view prefix) {
  const std::string_view text = in.text();
  return text.empty() ? nullptr : base::reason(prefix, text.substr(0, max_text));
}

void put_share(base::Writer& out, const memory::Share& share) {
  out.blob(share.handle).put(share.offset);
}

memory::Share get_share(base::Reader& in) { return {in.copied_blob(), in.get<std::uint64_t>()}; }

}  // namespace yonder::peer
