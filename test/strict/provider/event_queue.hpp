#pragma once

#include <rdma/fi_eq.h>

#include <atomic>
#include <deque>
#include <vector>

#include "fabric.hpp"
#include "waiting.hpp"

namespace strict {

/// Gives the program tcp's connection events, each in terms of the program's own objects.
class EventQueue : public Object<EventQueue, fid_eq> {
 public:
  EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context);

  TcpEvents& tcp() { return tcp_; }
  void push(struct fid& source, TcpEvent event);
  void discard(const struct fid& source);
  bool may_sleep();
  [[nodiscard]] std::uint64_t reads() const { return reads_; }

  int control(int command, void* argument) const { return wait_.control(command, argument); }
  ssize_t read(std::uint32_t* type, void* buffer, std::size_t size, std::uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, std::uint64_t flags);
  ssize_t wait(std::uint32_t* type, void* buffer, std::size_t size, int timeout_ms,
               std::uint64_t flags);

 private:
  struct Entry {
    struct fid* source;
    TcpEvent event;
  };

  Use<Fabric> fabric_;
  TcpEvents tcp_;
  WaitObject wait_;
  std::deque<Entry> entries_;
  std::vector<std::byte> last_error_data_;
  std::atomic<std::uint64_t> reads_ = 0;
};

}  // namespace strict
