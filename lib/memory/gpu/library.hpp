#pragma once

#include <dlfcn.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

// Two steps, so that the header's renaming macros apply: cuMemAlloc is really cuMemAlloc_v2.
#define YONDER_QUOTE(name) #name
#define YONDER_SYMBOL_NAME(name) YONDER_QUOTE(name)

/// Declares a member that holds the vendor's function. The class has a SharedLibrary named
/// library_.
#define YONDER_IMPORT(member, function) \
  decltype(&(function)) const member =  \
      library_.require<decltype(function)>(YONDER_SYMBOL_NAME(function))

/// Like YONDER_IMPORT, but the member is null if the library is too old to have the function.
#define YONDER_IMPORT_IF_PRESENT(member, function) \
  decltype(&(function)) const member =             \
      library_.find<decltype(function)>(YONDER_SYMBOL_NAME(function))

namespace yonder::memory::gpu {

/// A vendor's shared library. It is never unloaded, as GPU runtimes do not survive that.
class SharedLibrary {
 public:
  /// Gives the application's copy if it has one, and otherwise the first of `others` that loads.
  /// Throws ErrorCode::no_device.
  SharedLibrary(std::string_view stem, std::vector<std::string> others);

  /// Returns the name or path that it was loaded by.
  [[nodiscard]] const std::string& name() const { return name_; }

  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

  template <typename Function>
  Function* require(const char* name) const {
    Function* function = find<Function>(name);
    if (function == nullptr) {
      base::fail(ErrorCode::no_device, name_, " is too old: it lacks ", name);
    }
    return function;
  }

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace yonder::memory::gpu
