#include "doctor/protocol.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cli/json.hpp"

namespace yonder::doctor {
namespace {

constexpr std::size_t part_size = 4000;
constexpr std::size_t largest_message = std::size_t{1} << 20;
constexpr char more_follows = '+';
constexpr char ends_here = '.';
/// Each text of a list's entry has a length of 4 bytes.
constexpr std::size_t least_entry_size = 8;

std::vector<Rail> list_rails(const Facts& facts) {
  std::vector<std::string> nics = base::split(facts.named_nics, ',');
  if (nics.empty()) {
    for (const fabric::Nic& nic : facts.fabric.default_nics) {
      nics.push_back(nic.name);
    }
  }
  std::vector<Rail> rails{{"", yonder::to_string(Memory::best_gpu())}};
  for (const std::string& nic : nics) {
    const auto near = std::ranges::find_if(
        facts.gpu_nics, [&](const GpuNics& gpu) { return std::ranges::count(gpu.nics, nic) > 0; });
    rails.push_back(
        {nic, yonder::to_string(near != facts.gpu_nics.end() ? near->memory : Memory::best_gpu())});
  }
  return rails;
}

}  // namespace

Host describe_this_host() {
  const Facts facts = gather_facts();
  Host host{std::string(version()), list_rails(facts), judge_setup(facts)};
  host.json = cli::to_json(facts, host.verdicts);
  return host;
}

void encode(const Host& host, base::Writer& out) {
  out.text(host.version).text(host.json).count(host.rails.size());
  for (const Rail& rail : host.rails) {
    out.text(rail.nic).text(rail.gpu);
  }
  out.count(host.verdicts.size());
  for (const Verdict& verdict : host.verdicts) {
    out.text(verdict.topic).text(verdict.subject).put(verdict.grade);
    out.text(verdict.finding).text(verdict.remedy);
  }
}

Host decode_host(base::Reader& in) {
  const auto text = [&] { return std::string(in.text()); };
  Host host;
  host.version = text();
  host.json = text();
  host.rails.resize(in.count(least_entry_size));
  in.require(!host.rails.empty() && host.rails.size() <= fabric::max_nics + 1,
             "it lists no rails, or too many");
  for (Rail& rail : host.rails) {
    rail = {text(), text()};
  }
  for (std::size_t left = in.count(least_entry_size); left > 0; --left) {
    host.verdicts.push_back({text(), text(), in.get<Grade>(), text(), text()});
  }
  return host;
}

void send_message(const Peer& peer, base::ByteView message) {
  do {
    const base::ByteView part = message.first(std::min(part_size, message.size()));
    message = message.subspan(part.size());
    std::string text(1, message.empty() ? ends_here : more_follows);
    text.append(reinterpret_cast<const char*>(part.data()), part.size());
    peer.notify(text).wait();
  } while (!message.empty());
}

bool add_part(base::Bytes& message, std::string_view part) {
  base::require_of_peer(part.starts_with(more_follows) || part.starts_with(ends_here),
                        "it is not from 'yonder doctor'");
  base::require_of_peer(message.size() < largest_message, "it is too long");
  base::Writer(message).raw(std::as_bytes(std::span(part.substr(1))));
  return part.front() == ends_here;
}

}  // namespace yonder::doctor
