#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace yonder::test {

/// Adds up the samples that start with `start`, such as `yonder_peers{state="connected"`.
inline double sum_of(const std::string& metrics, const std::string& start) {
  const bool is_bare = start.find('{') == std::string::npos;
  std::istringstream lines(metrics);
  double sum = 0;
  bool found = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(start) && (!is_bare || line.find_first_of("{ ") == start.size())) {
      sum += std::stod(line.substr(line.rfind(' ')));
      found = true;
    }
  }
  return found ? sum : throw std::runtime_error("there is no sample " + start);
}

}  // namespace yonder::test
