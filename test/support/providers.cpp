#include "support/providers.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace yonder::test {
namespace {

template <typename Function>
Function* libfabric_function(const char* name) {
  void* library = dlopen("libfabric.so.1", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(function);
}

}  // namespace

std::unique_ptr<Child> child_on(const std::string& provider, Environment more) {
  more.insert({{"FI_PROVIDER", provider}, {"YONDER_LOCAL", "off"}});
  return std::make_unique<Child>(more);
}

std::unique_ptr<Child> strict_child(Environment settings) {
  settings.insert(
      {{"FI_PROVIDER_PATH", executable_folder() + "/strict"}, {"FI_STRICT_PROFILE", "verbs"}});
  return child_on("strict", settings);
}

bool libfabric_offers(const Environment& changes) {
  return Child(changes).run([](ChildState&) {
    using GetInfo = int(std::uint32_t, const char*, const char*, std::uint64_t, void*, void**);
    constexpr std::uint32_t kVersion = (1 << 16) | 17;
    void* info = nullptr;
    const auto get_info = libfabric_function<GetInfo>("fi_getinfo");
    return get_info(kVersion, nullptr, nullptr, 0, nullptr, &info) == 0;
  });
}

std::string libfabric_release(Child& child) {
  return child.run([](ChildState&) {
    const std::uint32_t version = libfabric_function<std::uint32_t()>("fi_version")();
    return std::to_string(version >> 16) + "." + std::to_string(version & 0xffff);
  });
}

}  // namespace yonder::test
