#pragma once

#include <string>

#include "support/child.hpp"

namespace yonder::test {

/// Whether libfabric offers any provider in that environment. It asks libfabric itself, so that a
/// fault in Yonder cannot turn a failure into a skip.
bool libfabric_offers(const Environment& changes);

/// Of the libfabric that the child has loaded, such as "1.17".
std::string libfabric_release(Child& child);

}  // namespace yonder::test
