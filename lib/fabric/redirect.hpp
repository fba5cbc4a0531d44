#pragma once

#include <string_view>

namespace yonder::fabric {

/// Returns the function to call in place of the one with that name, or null to leave it.
using WrapperFor = void* (*)(std::string_view name);

/// Makes the library behind `handle` call wrappers in place of functions that it imports. Where the
/// system forbids that, nothing changes.
void redirect_imports(void* handle, WrapperFor wrapper_for) noexcept;

}  // namespace yonder::fabric
