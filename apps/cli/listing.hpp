#pragma once

#include <string>
#include <vector>

#include "yonder/descriptor.hpp"

namespace yonder::cli {

/// What `ls` found.
struct Listing {
  std::string address;
  std::string provider;
  std::vector<Descriptor> regions;
};

/// Returns the key in hexadecimal, whether it is a number or raw bytes.
std::string format_key(const RemoteKey& key);

}  // namespace yonder::cli
