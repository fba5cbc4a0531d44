#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace yonder::cli {

/// This program again, listening on loopback, as a child that never outlives this process.
class OwnerProcess {
 public:
  struct Launch {
    std::vector<std::string> arguments;                ///< Without --listen.
    std::map<std::string, std::string> environment{};  ///< Changes to this process's.
    int input = STDIN_FILENO;
    bool quiet = false;  ///< Its standard error is shown only if it does not start.
  };

  explicit OwnerProcess(const Launch& launch);
  OwnerProcess(const OwnerProcess&) = delete;
  OwnerProcess& operator=(const OwnerProcess&) = delete;
  ~OwnerProcess() { stop(); }

  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  void stop() const;

  pid_t child_ = -1;
  base::Fd output_;
  std::string address_;
};

}  // namespace yonder::cli
