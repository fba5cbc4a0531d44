#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace yonder::base {

/// Keeps threads that must not block away from a resource while another thread blocks in it. They
/// are turned away, where a lock would make them wait.
class Gate {
 public:
  /// Converts to true if the gate was open. It then cannot close until this object is gone.
  class Pass {
   public:
    /// A null gate is always open.
    explicit Pass(Gate* gate) : gate_(gate) {
      if (gate != nullptr) {
        ++gate->inside_;
        granted_ = gate->closers_ == 0;
      }
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (gate_ != nullptr) {
        --gate_->inside_;
      }
    }

    explicit operator bool() const { return granted_; }

   private:
    Gate* gate_;
    bool granted_ = true;
  };

  /// Waits for the passes to end, and keeps the gate closed. Several threads may do so at once.
  class Closed {
   public:
    explicit Closed(Gate& gate) : gate_(gate) {
      ++gate.closers_;
      for (int tries = 0; gate.inside_ != 0; ++tries) {
        if (tries >= spins) {
          std::this_thread::sleep_for(std::chrono::microseconds(20));
        }
      }
    }
    Closed(const Closed&) = delete;
    Closed& operator=(const Closed&) = delete;
    ~Closed() { --gate_.closers_; }

   private:
    static constexpr int spins = 2000;
    Gate& gate_;
  };

 private:
  std::atomic<unsigned> inside_ = 0;
  std::atomic<unsigned> closers_ = 0;
};

}  // namespace yonder::base
