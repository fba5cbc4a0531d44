#include "support/strict.hpp"

#include <dlfcn.h>

#include <stdexcept>

#include "support/providers.hpp"

namespace yonder::test {
namespace {

template <typename Function>
Function* strict_function(const char* name) {
  const std::string file = executable_folder() + "/strict/libstrict-fi.so";
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::runtime_error("the strict provider is not loaded");
  return reinterpret_cast<Function*>(function);
}

}  // namespace

std::unique_ptr<Child> imitating(const std::string& name, Environment settings) {
  settings.insert({{"FI_PROVIDER", ""},
                   {"FI_STRICT_NAME", name},
                   {"FI_STRICT_PROFILE", name},
                   {"FI_STRICT_NICS", "nic0"},
                   // This machine's own NICs would change how Yonder sets libfabric up.
                   {"SYSFS_PATH", "/nonexistent"}});
  return strict_child(settings);
}

std::uint64_t strict_count(Child& child, const std::string& what, const std::string& nic) {
  return child.run(
      [](ChildState&, const std::string& counter, const std::string& name) {
        return strict_function<std::uint64_t(const char*, const char*)>("strict_count")(
            counter.c_str(), name.empty() ? nullptr : name.c_str());
      },
      what, nic);
}

void set_link(Child& child, const std::string& nic, const std::string& state) {
  child.run(
      [](ChildState&, const std::string& name, const std::string& wanted) {
        strict_function<void(const char*, const char*)>("strict_set_link")(name.c_str(),
                                                                           wanted.c_str());
      },
      nic, state);
}

}  // namespace yonder::test
