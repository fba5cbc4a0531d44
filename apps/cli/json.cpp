#include "cli/json.hpp"

#include <nlohmann/json.hpp>

#include "cli/quantity.hpp"
#include "yonder/context.hpp"

namespace yonder::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

std::string dump(const Json& document) {
  // In ASCII, a name cannot drive the terminal that shows it.
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

Json describe(const RemoteKey& key) {
  return {{"base", format_hex(key.base)}, {"key", format_key(key)}};
}

Json describe(const Descriptor& region) {
  Json entry{{"name", region.name},
             {"name_hex", format_hex_bytes(region.name)},
             {"size", region.size},
             {"memory", to_string(region.memory)},
             {"simulated", region.memory == Memory::sim()},
             {"rights", to_string(region.access)},
             {"staged", region.keys.empty() && region.size > 0}};
  entry.update(describe(region.keys.empty() ? RemoteKey() : region.keys.front()));
  entry["keys"] = Json::array();
  for (const RemoteKey& key : region.keys) {
    entry["keys"].push_back(describe(key));
  }
  return entry;
}

Json describe(const bench::Timing& timing) {
  return {{"bytes", timing.bytes},    {"gb_per_s", timing.gb_per_s()}, {"p50_us", timing.p50_us},
          {"p99_us", timing.p99_us},  {"max_us", timing.max_us},       {"spread", timing.spread},
          {"samples", timing.samples}};
}

Json describe(const bench::Run& run) {
  return {{"format_version", format_version},
          {"yonder_version", version()},
          {"op", to_string(run.operation)},
          {"memory", to_string(run.memory)},
          {"simulated", run.memory == Memory::sim()},
          {"provider", run.provider},
          {"cores", run.cores},
          {"skipped", run.skipped}};
}

Json describe(const bench::Result& result) {
  Json entry{{"name", result.name},
             {"piece", result.shape.piece},
             {"pieces", result.shape.count},
             {"regions", result.shape.regions},
             {"working_set", result.shape.pool_bytes()},
             {"path", to_string(result.path.route)},
             {"path_reason", result.path.reason},
             {"lanes", result.path.lanes}};
  entry.update(describe(result.timing));
  entry["heap_bytes"] = result.heap_bytes;
  entry["staging_bytes"] = {{"initiator", result.initiator_staging},
                            {"owner", result.owner_staging}};
  entry["references"] = Json::object();
  for (const bench::Timing& reference : result.references) {
    Json& described = entry["references"][reference.name] = describe(reference);
    described["ratio"] = result.timing.speed_over(reference);
  }
  return entry;
}

}  // namespace

std::string to_json(const Listing& listing) {
  Json document{{"format_version", format_version},
                {"address", listing.address},
                {"provider", listing.provider},
                {"regions", Json::array()}};
  for (const Descriptor& region : listing.regions) {
    document["regions"].push_back(describe(region));
  }
  return dump(document);
}

std::string to_json(const bench::Run& run, const std::vector<bench::Result>& results) {
  Json document = describe(run);
  document["cases"] = Json::array();
  for (const bench::Result& result : results) {
    document["cases"].push_back(describe(result));
  }
  return dump(document);
}

std::string to_json(const bench::Run& run, const bench::Result& result) {
  Json document = describe(run);
  document.update(describe(result));
  return dump(document);
}

}  // namespace yonder::cli
