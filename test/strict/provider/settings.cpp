#include "settings.hpp"

#include <rdma/providers/fi_prov.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>

#include "failure.hpp"

namespace strict {
namespace {

using Text = std::string_view;

constexpr Text kPrefix = "FI_STRICT_";
constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
constexpr std::uint64_t kContextModes = FI_CONTEXT | FI_CONTEXT2;

struct MrBit {
  Text name;
  int bit;
};

// In the order of the numeric form of FI_STRICT_MR_MODE.
constexpr std::array kMrBits{MrBit{"local", FI_MR_LOCAL},
                             MrBit{"virt_addr", FI_MR_VIRT_ADDR},
                             MrBit{"allocated", FI_MR_ALLOCATED},
                             MrBit{"prov_key", FI_MR_PROV_KEY},
                             MrBit{"endpoint", FI_MR_ENDPOINT},
                             MrBit{"raw", FI_MR_RAW},
                             MrBit{"hmem", FI_MR_HMEM}};

bool parse_size(Text text, std::size_t& size) {
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, size);
  const Text suffix(rest, end);
  if (error != std::errc{} || suffix.empty()) {
    return error == std::errc{};
  }
  const std::size_t unit = Text("kmgKMG").find(suffix.front());
  if (unit == Text::npos || (suffix.size() > 1 && suffix.substr(1) != "iB")) {
    return false;
  }
  const std::size_t shift = 10 * (unit % 3 + 1);
  const bool fits = size <= (kUnlimited >> shift);
  size <<= shift;
  return fits;
}

bool parse_flag(Text text, bool& flag) {
  flag = text == "1" || text == "on" || text == "yes" || text == "true";
  return flag || text == "0" || text == "off" || text == "no" || text == "false";
}

template <std::size_t Settings::*Field, std::size_t Least = 0, std::size_t Most = kUnlimited>
bool set_size(Text text, Settings& settings) {
  return parse_size(text, settings.*Field) && settings.*Field >= Least && settings.*Field <= Most;
}

template <bool Settings::*Field>
bool set_flag(Text text, Settings& settings) {
  return parse_flag(text, settings.*Field);
}

template <double Settings::*Field>
bool set_rate(Text text, Settings& settings) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  return stream >> settings.*Field && stream.eof() && settings.*Field >= 0 && settings.*Field <= 1;
}

bool set_profile(Text text, Settings& settings) {
  constexpr int kVerbsBits =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;
  if (text == "verbs") {
    settings = {.mr_mode = kVerbsBits,
                .mode = FI_RX_CQ_DATA,
                .offers_rdm = false,
                .hmem = true,
                .delivery_complete = false,
                .disconnect_on_error = true,
                .only_eio = true,
                .domain_limits_tx_size = true,
                .key_size = 4,
                .max_msg_size = std::size_t{1} << 30,
                .tx_size = 384,
                .rx_size = 384,
                .rma_iov_limit = 1,
                .inject_size = 256,
                .cq_data_size = 4,
                .cm_data_size = 55};
  } else if (text == "efa") {
    settings = {.mr_mode = kVerbsBits,
                .mode = FI_CONTEXT2 | FI_RX_CQ_DATA,
                .offers_msg = false,
                .hmem = true,
                .read_after_write = false,
                .wait_fd = false,
                .key_size = 4,
                .max_msg_size = std::size_t{1} << 30,
                .tx_size = 4096,
                .most_tx_size = 4096,
                .iov_limit = 1,
                .rma_iov_limit = 1,
                .inject_size = 0,
                .cq_data_size = 4};
  } else if (text == "cxi") {
    settings = {.mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT,
                .offers_msg = false,
                .hmem = true,
                .read_after_write = false,
                .only_eio = true,
                .cxi_controls = true,
                .max_msg_size = 0xffff'ffff,
                .iov_limit = 1,
                .rma_iov_limit = 1,
                .inject_size = 192};
  } else {
    return text == "none";
  }
  return true;
}

bool set_mr_mode(Text text, Settings& settings) {
  settings.mr_mode = 0;
  if (std::size_t number = 0; parse_size(text, number)) {
    for (const MrBit& each : kMrBits) {
      settings.mr_mode |= number % 2 == 1 ? each.bit : 0;
      number /= 2;
    }
    if (number != 0) {
      return false;
    }
  } else if (text != "none") {
    std::istringstream names{std::string(text)};
    for (std::string name; std::getline(names, name, ',');) {
      const auto* found = std::ranges::find(kMrBits, Text(name), &MrBit::name);
      if (found == kMrBits.end()) {
        return false;
      }
      settings.mr_mode |= found->bit;
    }
  }
  settings.hmem = settings.hmem || demands(settings, FI_MR_HMEM);
  return true;
}

bool set_endpoint_type(Text text, Settings& settings) {
  settings.offers_msg = text == "msg" || text == "both";
  settings.offers_rdm = text == "rdm" || text == "both";
  return settings.offers_msg || settings.offers_rdm;
}

bool set_key_size(Text text, Settings& settings) {
  return set_size<&Settings::key_size, 4, 256>(text, settings) &&
         (settings.key_size == 4 || settings.key_size == 8 ||
          (settings.key_size > 8 && demands(settings, FI_MR_RAW)));
}

bool set_context(Text text, Settings& settings) {
  settings.mode &= ~kContextModes;
  if (text == "context" || text == "1") {
    settings.mode |= FI_CONTEXT;
  } else if (text == "context2" || text == "2") {
    settings.mode |= FI_CONTEXT2;
  } else {
    return text == "none" || text == "0";
  }
  return true;
}

bool set_rx_cq_data(Text text, Settings& settings) {
  bool demanded = false;
  const bool valid = parse_flag(text, demanded);
  settings.mode = demanded ? settings.mode | FI_RX_CQ_DATA : settings.mode & ~FI_RX_CQ_DATA;
  return valid;
}

bool set_on_breach(Text text, Settings& settings) {
  settings.abort_on_breach = text == "abort";
  return settings.abort_on_breach || text == "error";
}

bool set_tx_size(Text text, Settings& settings) {
  const bool valid = set_size<&Settings::tx_size, 1>(text, settings);
  settings.most_tx_size = settings.tx_size;
  return valid;
}

bool set_dmabuf(Text text, Settings& settings) {
  bool on = false;
  const bool valid = parse_flag(text, on);
  settings.dmabuf = on ? Dmabuf::on : Dmabuf::off;
  if (text == "misread") {
    settings.dmabuf = Dmabuf::misread;
    return true;
  }
  return valid;
}

// This provider runs over tcp, so it must not displace that one.
bool is_provider_name(Text text) {
  return !text.empty() && text != "tcp" && !text.starts_with("ofi_") &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == Text::npos;
}

template <class Number>
bool parse_hex(Text text, Number& number) {
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number, 16);
  return error == std::errc{} && rest == text.end();
}

// Such as 0000:3b:00.0.
bool parse_pci(Text text, fi_pci_attr& pci) {
  return text.size() == 12 && text[4] == ':' && text[7] == ':' && text[10] == '.' &&
         parse_hex(text.substr(0, 4), pci.domain_id) && parse_hex(text.substr(5, 2), pci.bus_id) &&
         parse_hex(text.substr(8, 2), pci.device_id) && parse_hex(text.substr(11), pci.function_id);
}

bool set_nics(Text text, Settings& settings) {
  std::istringstream entries{std::string(text)};
  for (std::string entry; std::getline(entries, entry, ',');) {
    const std::size_t slash = entry.find('/');
    const std::string device = entry.substr(0, slash);
    const std::size_t at = device.find('@');
    NicSetting nic{device.substr(0, at), std::nullopt,
                   slash == Text::npos ? "lo" : entry.substr(slash + 1)};
    if (nic.name.empty() || nic.interface.empty() ||
        std::ranges::count(settings.nics, nic.name, &NicSetting::name) != 0 ||
        (at != Text::npos && !parse_pci(device.substr(at + 1), nic.pci.emplace()))) {
      return false;
    }
    settings.nics.push_back(std::move(nic));
  }
  return true;
}

bool set_silent_nics(Text text, Settings& settings) {
  std::istringstream names{std::string(text)};
  for (std::string name; std::getline(names, name, ',');) {
    settings.silent_nics.push_back(name);
  }
  return std::ranges::all_of(settings.silent_nics, [&](const std::string& name) {
    return std::ranges::count(settings.nics, name, &NicSetting::name) == 1;
  });
}

struct Variable {
  const char* name;
  const char* expected;
  bool (*set)(Text, Settings&);
};

constexpr const char* kFlag = "0 or 1";
constexpr const char* kPositive = "a number from 1, such as 16 or 64k";
constexpr const char* kNumber = "a number, such as 16 or 64k";
constexpr const char* kRate = "a probability from 0 to 1";

// Applied in this order, so that each variable overrides those above it.
constexpr auto kVariables = std::to_array<Variable>({
    {"PROFILE", "verbs, efa, cxi or none", set_profile},
    {"NAME", "a provider's name in lower case, other than tcp",
     [](Text text, Settings& /*settings*/) { return is_provider_name(text); }},
    {"NICS", "different NICs as NAME[@PCI][/INTERFACE], such as mlx5_0@0000:19:00.0,mlx5_1/eth1",
     set_nics},
    {"SILENT_NICS", "names from FI_STRICT_NICS, separated by commas", set_silent_nics},
    {"MR_MODE",
     "none, a number from 0 to 127, or a comma-separated subset of "
     "local,virt_addr,allocated,prov_key,endpoint,raw,hmem",
     set_mr_mode},
    {"EP_TYPE", "msg, rdm or both", set_endpoint_type},
    {"KEY_SIZE", "4, 8, or up to 256 when FI_STRICT_MR_MODE has raw", set_key_size},
    {"CONTEXT", "none, context or context2", set_context},
    {"RX_CQ_DATA", kFlag, set_rx_cq_data},
    {"HMEM", kFlag, set_flag<&Settings::hmem>},
    {"DELIVERY_COMPLETE", kFlag, set_flag<&Settings::delivery_complete>},
    {"WAIT_FD", kFlag, set_flag<&Settings::wait_fd>},
    {"DISCONNECT_ON_ERROR", kFlag, set_flag<&Settings::disconnect_on_error>},
    {"MAX_MSG_SIZE", kPositive, set_size<&Settings::max_msg_size, 1>},
    {"TX_SIZE", kPositive, set_tx_size},
    {"EP_CNT", kPositive, set_size<&Settings::ep_cnt, 1>},
    {"DMABUF", "on, off or misread", set_dmabuf},
    {"KEY_CACHE", kFlag, set_flag<&Settings::key_cache>},
    {"CXI_UNCACHED_BUG", kFlag, set_flag<&Settings::cxi_uncached_bug>},
    {"NULL", kFlag, set_flag<&Settings::null>},
    {"IOV_LIMIT", "1 to 4", set_size<&Settings::iov_limit, 1, kMaxSegments>},
    {"RMA_IOV_LIMIT", "1 to 4", set_size<&Settings::rma_iov_limit, 1, kMaxSegments>},
    {"CQ_SIZE", kPositive, set_size<&Settings::cq_size, 1>},
    {"WRITE_DELAY_MS", "0 to 3600000", set_size<&Settings::write_delay_ms, 0, 3'600'000>},
    {"ON_BREACH", "abort or error", set_on_breach},
    {"SEED", kNumber, set_size<&Settings::seed>},
    {"EAGAIN_RATE", kRate, set_rate<&Settings::eagain_rate>},
    {"REORDER", kFlag, set_flag<&Settings::reorder>},
    {"FAIL_RMA_NTH", kNumber, set_size<&Settings::fail_rma_nth>},
    {"FAIL_RMA_RATE", kRate, set_rate<&Settings::fail_rma_rate>},
    {"FAIL_MR_NTH", kNumber, set_size<&Settings::fail_mr_nth>},
    {"FAIL_MR_OVER", kNumber, set_size<&Settings::fail_mr_over>},
    {"FAIL_MR_DEVICE", kFlag, set_flag<&Settings::fail_mr_device>},
    {"MR_DELAY_MS", "0 to 3600000", set_size<&Settings::mr_delay_ms, 0, 3'600'000>},
    {"MR_DELAY_OVER", kNumber, set_size<&Settings::mr_delay_over>},
    {"CONNECT_DELAY_MS", "0 to 3600000", set_size<&Settings::connect_delay_ms, 0, 3'600'000>},
    {"CLOSE_DELAY_MS", "0 to 3600000", set_size<&Settings::close_delay_ms, 0, 3'600'000>},
});

// A misspelt name would otherwise give a passing test that checked nothing.
void refuse_unknown_variables() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const Text name = Text(*entry).substr(0, Text(*entry).find('='));
    const auto is_named = [&](const Variable& each) {
      return name.substr(kPrefix.size()) == each.name;
    };
    if (name.starts_with(kPrefix) && std::ranges::none_of(kVariables, is_named)) {
      refuse(-FI_EINVAL, join(name, " is not a setting; `fi_info -g STRICT` lists them"));
    }
  }
}

}  // namespace

Settings read_settings() {
  refuse_unknown_variables();
  Settings settings;
  for (const Variable& variable : kVariables) {
    const std::string name = join(kPrefix, variable.name);
    const char* value = std::getenv(name.c_str());
    if (value != nullptr && *value != '\0' && !variable.set(value, settings)) {
      refuse(-FI_EINVAL, join(name, "=", value, " is not valid: expected ", variable.expected));
    }
  }
  // Some way to learn that a write has landed must remain.
  settings.read_after_write = settings.read_after_write || !settings.delivery_complete;
  return settings;
}

Settings narrowed(Settings settings, const fi_info& info) {
  settings.hmem = settings.hmem && (info.caps & FI_HMEM) != 0;
  if (!settings.hmem) {
    settings.mr_mode &= ~FI_MR_HMEM;
  }
  // Like verbs, serve a program that cannot meet FI_RX_CQ_DATA, but without CQ data.
  if ((settings.mode & ~info.mode & FI_RX_CQ_DATA) != 0) {
    settings.mode &= ~FI_RX_CQ_DATA;
    settings.cq_data_size = 0;
  }
  return settings;
}

void describe_settings() {
  // libfabric names a variable after its provider, and these keep their names under any other.
  static fi_provider provider{};
  provider.name = "strict";
  for (const Variable& variable : kVariables) {
    fi_param_define(&provider, variable.name, FI_PARAM_STRING, "%s", variable.expected);
  }
}

std::string provider_name() {
  const char* name = std::getenv("FI_STRICT_NAME");
  return name != nullptr && is_provider_name(name) ? name : "strict";
}

bool maps_devices_uncached() {
  static const bool uncached = [] {
    int monitor = 1;
    int dmabuf = 1;
    std::size_t entries = 1;
    fi_param_get_bool(nullptr, "mr_cuda_cache_monitor_enabled", &monitor);
    fi_param_get_size_t(nullptr, "mr_cache_max_count", &entries);
    // Older releases of libfabric do not define this one.
    const char* const use_dmabuf = "hmem_cuda_use_dmabuf";
    if (fi_param_get_bool(nullptr, use_dmabuf, &dmabuf) == -FI_ENOENT) {
      fi_param_define(nullptr, use_dmabuf, FI_PARAM_BOOL, "%s", kFlag);
      fi_param_get_bool(nullptr, use_dmabuf, &dmabuf);
    }
    return (monitor == 0 || entries == 0) && dmabuf != 0;
  }();
  return uncached;
}

}  // namespace strict
