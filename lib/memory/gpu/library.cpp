#include "memory/gpu/library.hpp"

#include "base/loader.hpp"

namespace yonder::memory::gpu {

SharedLibrary::SharedLibrary(std::string_view stem, std::vector<std::string> others) {
  if (std::string loaded = base::loaded_library(stem); !loaded.empty()) {
    others = {std::move(loaded)};
  }
  std::string first_failure;
  for (const std::string& name : others) {
    handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) {
      name_ = name;
      return;
    }
    const char* failure = dlerror();
    first_failure = first_failure.empty() ? failure : first_failure;
  }
  base::fail(ErrorCode::no_device, "cannot load ", first_failure);
}

}  // namespace yonder::memory::gpu
