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
             {"metadata", region.metadata},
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

Json describe(const fabric::MrMode& mode) {
  return {{"name", mode.name}, {"meaning", mode.meaning}};
}

Json describe(const doctor::Port& port) {
  return {{"device", port.device}, {"port", port.number}, {"state", port.state},
          {"link", port.link},     {"gids", port.gids},   {"traffic_class", port.traffic_class}};
}

Json describe(const fabric::Nic& nic) { return {{"name", nic.name}, {"bus_id", nic.bus_id}}; }

Json describe(const doctor::GpuNics& gpu) {
  return {{"memory", to_string(gpu.memory)}, {"bus_id", gpu.bus_id}, {"nics", gpu.nics}};
}

Json describe(const fabric::ParameterFacts& setting) {
  return {{"variable", setting.variable}, {"value", setting.value}, {"purpose", setting.purpose}};
}

Json describe(const doctor::PairTrial& trial) {
  const std::optional<Path>& path = trial.outcome.path;
  return {{"nic", trial.nic},
          {"peer_nic", trial.peer_nic},
          {"memory", trial.memory},
          {"peer_memory", trial.peer_memory},
          {"simulated", trial.memory == "sim" || trial.peer_memory == "sim"},
          {"move", trial.move},
          {"provider", path ? Json(path->provider) : Json()},
          {"path", path ? Json(to_string(path->route)) : Json()},
          {"lanes", path ? path->lanes : 0},
          {"reason", path ? path->reason : ""},
          {"ok", trial.outcome.failure.empty()},
          {"failure", trial.outcome.failure}};
}

/// Returns null for a peer's text that is not JSON. Deep nesting is left out, because printing it
/// would overflow the stack.
Json describe(const doctor::Host& host) {
  constexpr int deepest = 8;
  const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) {
    return depth < deepest;
  };
  Json parsed = Json::parse(host.json, is_shallow, false);
  return parsed.is_discarded() ? Json() : parsed;
}

Json describe(const memory::GpuFacts& gpu) {
  return {{"memory", to_string(gpu.memory)},
          {"name", gpu.name},
          {"driver", gpu.driver},
          {"unified_addressing", gpu.unified_addressing},
          {"gpudirect", gpu.gpudirect},
          {"dmabuf", gpu.dmabuf}};
}

Json describe(const doctor::Trial& trial) {
  return {{"provider", trial.provider},
          {"memory", to_string(trial.memory)},
          {"simulated", trial.memory == Memory::sim()},
          {"path", trial.path ? Json(to_string(trial.path->route)) : Json()},
          {"reason", trial.path ? trial.path->reason : trial.failure}};
}

Json describe(const doctor::Verdict& verdict) {
  return {{"topic", verdict.topic},
          {"subject", verdict.subject},
          {"grade", to_string(verdict.grade)},
          {"finding", verdict.finding},
          {"remedy", verdict.remedy}};
}

Json describe(const fabric::ProviderFacts& provider);

template <typename Item>
Json describe_each(const std::vector<Item>& items, Json list = Json::array()) {
  for (const Item& item : items) {
    list.push_back(describe(item));
  }
  return list;
}

Json describe(const fabric::ProviderFacts& provider) {
  return {{"name", provider.name},
          {"nics", provider.nics},
          {"connected", provider.connected},
          {"offers_gpu_memory", provider.offers_gpu_memory},
          {"mr_mode", describe_each(provider.modes)}};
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

std::string to_json(const doctor::Facts& facts, const std::vector<doctor::Verdict>& verdicts) {
  Json gpus = Json::array();
  for (const memory::VendorFacts& vendor : facts.vendors) {
    gpus = describe_each(vendor.gpus, gpus);
  }
  const fabric::FabricFacts& library = facts.fabric;
  return dump({{"format_version", format_version},
               {"yonder_version", version()},
               {"libfabric",
                {{"version", library.version},
                 {"file", library.file},
                 {"reason", library.reason},
                 {"cuda", library.built_with_cuda},
                 {"rocm", library.built_with_rocm}}},
               {"providers", describe_each(library.providers)},
               {"rdma_ports", describe_each(facts.rdma.ports)},
               {"memlock_bytes", facts.memlock_bytes ? Json(*facts.memlock_bytes) : Json()},
               {"kernel",
                {{"release", facts.kernel},
                 {"dmabuf", facts.kernel_has_dmabuf},
                 {"peer_memory_module", facts.peer_memory_module}}},
               {"gpus", gpus},
               {"reads", describe_each(facts.trials)},
               {"verdicts", describe_each(verdicts)},
               {"default",
                {{"provider", library.default_provider},
                 {"nics", describe_each(library.default_nics)},
                 {"reason", library.missing_rdma_reason}}},
               {"gpu_nics", describe_each(facts.gpu_nics)},
               {"settings", describe_each(facts.settings)},
               {"fork_safe", facts.rdma.fork_safe ? Json(*facts.rdma.fork_safe) : Json()},
               {"free_shm_bytes", facts.free_shm_bytes ? Json(*facts.free_shm_bytes) : Json()}});
}

std::string to_json(const doctor::PairReport& report) {
  return dump({{"format_version", format_version},
               {"address", report.address},
               {"here", describe(report.here)},
               {"there", describe(report.there)},
               {"trials", describe_each(report.trials)}});
}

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
