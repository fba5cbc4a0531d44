#include "wire/codec.hpp"

#include "wire/limits.hpp"

namespace yonder::wire {

void put(base::Writer& out, Memory memory) {
  out.put(memory.kind).put(static_cast<std::uint16_t>(memory.device));
}

void get(base::Reader& in, Memory& memory) {
  memory = {in.get<Memory::Kind>(), in.get<std::uint16_t>()};
  in.require(memory.kind <= Memory::Kind::sim, "it names an unknown kind of memory");
}

void put(base::Writer& out, const RemoteKey& key) {
  out.put(key.base).put(key.key).blob(key.raw_key);
}

void get(base::Reader& in, RemoteKey& key) {
  key = {in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.copied_blob()};
}

void put(base::Writer& out, const Descriptor& descriptor) {
  out.put(descriptor.owner).put(descriptor.id).put(descriptor.size).put(descriptor.access);
  put(out, descriptor.memory);
  put(out.text(descriptor.name).text(descriptor.metadata), descriptor.keys);
}

void get(base::Reader& in, Descriptor& descriptor) {
  descriptor.owner = in.get<std::uint64_t>();
  descriptor.id = in.get<std::uint64_t>();
  descriptor.size = in.get<std::uint64_t>();
  descriptor.access = in.get<Access>();
  in.require(descriptor.access >= Access::read && descriptor.access <= Access::read_write,
             "it names unknown rights");
  get(in, descriptor.memory);
  descriptor.name = in.text();
  in.require(descriptor.name.size() <= limit::name_bytes, "the name is too long");
  descriptor.metadata = in.text();
  in.require(descriptor.metadata.size() <= limit::metadata_bytes, "the metadata is too long");
  get(in, descriptor.keys);
}

void put(base::Writer& out, const std::optional<Error>& error) {
  out.put(static_cast<std::uint16_t>(error->code()));
  out.text(std::string_view(error->what()).substr(0, max_text));
}

void get(base::Reader& in, std::optional<Error>& error) {
  auto code = static_cast<ErrorCode>(in.get<std::uint16_t>());
  if (to_string(code) == "unknown") {
    code = ErrorCode::system_failure;
  }
  error.emplace(code, std::string(in.text().substr(0, max_text)));
}

void put(base::Writer& out, const base::Reason& reason) {
  out.text(reason ? std::string_view(*reason) : std::string_view());
}

void get(base::Reader& in, base::Reason& reason) {
  const std::string_view text = in.text();
  reason = text.empty() ? nullptr : base::reason(text.substr(0, max_text));
}

}  // namespace yonder::wire
