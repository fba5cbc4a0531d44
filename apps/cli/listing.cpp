#include "cli/listing.hpp"

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/quantity.hpp"
#include "cli/streams.hpp"
#include "cli/table.hpp"
#include "yonder/yonder.hpp"

namespace yonder::cli {
namespace {

Row row_of(const Descriptor& region) {
  std::vector<std::string> bases;
  std::vector<std::string> keys;
  for (const RemoteKey& key : region.keys) {
    bases.push_back(format_hex(key.base));
    keys.push_back(format_key(key));
  }
  const std::string without_keys = region.size == 0 ? "-" : "staged";
  return {std::to_string(region.size),
          format_memory(region.memory),
          std::string(to_string(region.access)),
          keys.empty() ? without_keys : base::join(bases, ","),
          keys.empty() ? without_keys : base::join(keys, ","),
          base::printable(region.name)};
}

std::string to_table(const Listing& listing) {
  std::vector<Row> rows;
  rows.reserve(listing.regions.size());
  for (const Descriptor& region : listing.regions) {
    rows.push_back(row_of(region));
  }
  return format_table(
      {{"SIZE", Column::Align::right}, {"MEMORY"}, {"RIGHTS"}, {"BASE"}, {"KEY"}, {"NAME"}}, rows);
}

}  // namespace

std::string format_key(const RemoteKey& key) {
  if (key.raw_key.empty()) {
    return format_hex(key.key);
  }
  return "0x" +
         format_hex_bytes({reinterpret_cast<const char*>(key.raw_key.data()), key.raw_key.size()});
}

void list_regions(const std::string& address, bool as_json) {
  const Context context;
  const Peer peer = context.connect(address);
  const Listing listing{peer.address(), peer.provider(), peer.list()};
  print(as_json ? to_json(listing) : to_table(listing));
}

}  // namespace yonder::cli
