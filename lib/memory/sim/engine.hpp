#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/process.hpp"
#include "memory/device.hpp"
#include "memory/sim/space.hpp"

namespace yonder::memory::sim {

/// The thread that runs the simulated device's copies. It is never destroyed.
class CopyEngine {
 public:
  explicit CopyEngine(const Space& space) : space_(space) {}

  std::unique_ptr<Stream> open_stream();
  /// Waits for what every stream has issued so far, as a GPU does before it frees memory.
  void finish() { wait_for(issued_); }

 private:
  class EngineStream;

  struct CopyCommand {
    Copy single{};               ///< Its addresses are already translated for the CPU.
    std::span<const Copy> list;  ///< It is read only when the command runs, as a kernel would.
    std::atomic<bool>* faulted = nullptr;
  };

  Stream::Ticket issue(const CopyCommand& command);
  void wait_for(Stream::Ticket ticket);
  void run(const CopyCommand& command) const;
  [[noreturn]] void serve();

  const Space& space_;
  base::ForkDetector fork_detector_;
  std::mutex mutex_;
  std::condition_variable has_commands_;
  std::condition_variable has_finished_;
  std::vector<CopyCommand> commands_;
  std::atomic<Stream::Ticket> issued_ = 0;
  std::atomic<Stream::Ticket> finished_ = 0;
  bool started_ = false;
};

}  // namespace yonder::memory::sim
