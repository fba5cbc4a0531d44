#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "memory/device.hpp"
#include "memory/process.hpp"
#include "memory/sim/space.hpp"

namespace yonder::memory::sim {

/// The thread that runs the simulated device's copies. It is never destroyed.
class Engine {
 public:
  explicit Engine(const Space& space) : space_(space) {}

  std::unique_ptr<Stream> open_stream();
  /// Waits for what every stream has issued so far, as a GPU does before it frees memory.
  void finish() { wait_for(issued_); }

 private:
  class EngineStream;

  struct Job {
    Copy single{};               ///< Already translated.
    std::span<const Copy> list;  ///< Read only when the job runs, as a kernel would.
    std::atomic<bool>* faulted = nullptr;
  };

  Stream::Ticket issue(const Job& job);
  void wait_for(Stream::Ticket ticket);
  void run(const Job& job) const;
  [[noreturn]] void serve();

  const Space& space_;
  base::Origin origin_;
  std::mutex mutex_;
  std::condition_variable has_jobs_;
  std::condition_variable has_finished_;
  std::vector<Job> jobs_;
  std::atomic<Stream::Ticket> issued_ = 0;
  std::atomic<Stream::Ticket> finished_ = 0;
  bool started_ = false;
};

}  // namespace yonder::memory::sim
