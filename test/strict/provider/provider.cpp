// The entry point that libfabric looks for in each lib*-fi.so on FI_PROVIDER_PATH.
#include <rdma/providers/fi_prov.h>

#include "fabric.hpp"
#include "info.hpp"
#include "settings.hpp"

namespace {

int open_fabric(fi_fabric_attr* attributes, fid_fabric** result, void* context) {
  return strict::guarded<int>(
      [&] { return strict::hand_over<strict::Fabric>(result, *attributes, context); });
}

}  // namespace

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini();

fi_provider* fi_prov_ini() {
  static fi_provider provider{};
  // Never freed, as libfabric reads it in a destructor of its own.
  static const auto* const name = new std::string(strict::provider_name());
  // Of two providers with one name, libfabric uses the one with the higher version.
  provider.version = *name == "strict" ? FI_VERSION(1, 0) : FI_VERSION(999, 0);
  // libfabric skips a provider older than the version that the program asks for.
  provider.fi_version = fi_version();
  provider.name = name->c_str();
  provider.getinfo = strict::get_info;
  provider.fabric = open_fabric;
  strict::describe_settings();
  strict::maps_devices_uncached();
  return &provider;
}
