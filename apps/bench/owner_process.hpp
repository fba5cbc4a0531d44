#pragma once

#include <sys/types.h>

#include <string>

namespace yonder::bench {

/// `yonder bench --listen` on loopback, as a child that never outlives this process.
class OwnerProcess {
 public:
  OwnerProcess();
  OwnerProcess(const OwnerProcess&) = delete;
  OwnerProcess& operator=(const OwnerProcess&) = delete;
  ~OwnerProcess() { stop(); }

  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  void stop() const;

  pid_t child_ = -1;
  std::string address_;
};

}  // namespace yonder::bench
