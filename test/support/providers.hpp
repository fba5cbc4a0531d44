#pragma once

#include <string>

#include "support/child.hpp"

namespace yonder::test {

constexpr const char* kTooSlow = "starting many processes takes too long under emulation";

/// A child that has only that provider, and no local path.
std::unique_ptr<Child> child_on(const std::string& provider, Environment more = {});
/// The same for the strict provider, whose profile is verbs unless `settings` names one.
std::unique_ptr<Child> strict_child(Environment settings);

/// Whether libfabric offers any provider in that environment. It asks libfabric itself, so that a
/// fault in Yonder cannot turn a failure into a skip.
bool libfabric_offers(const Environment& changes);

/// Of the libfabric that the child has loaded, such as "1.17".
std::string libfabric_release(Child& child);

}  // namespace yonder::test
