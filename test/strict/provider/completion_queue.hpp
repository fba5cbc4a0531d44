#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <string>

#include "domain.hpp"
#include "operation.hpp"
#include "waiting.hpp"

namespace strict {

class CompletionQueue : public Object<CompletionQueue, fid_cq> {
 public:
  CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context);

  [[nodiscard]] Domain& domain() const { return *domain_; }

  /// Breaches if one more transmit could overrun the queue. A NIC completes operations whether or
  /// not the program polls, so every one that is posted and not yet read counts.
  void check_room() const;
  void reserve() { ++reserved_; }
  void unreserve() { --reserved_; }

  void push(Completion completion);
  /// Reserves an entry and fills it, for an operation of the null mode.
  void push_unchecked(const Completion& completion) {
    reserve();
    entries_.push_back(completion);
    wait_.wake();
  }
  void discard(const Endpoint& endpoint);

  /// Keeps the program from sleeping before it has read the queue once more.
  void ask_for_read();
  bool may_sleep();

  int control(int command, void* argument) const { return wait_.control(command, argument); }
  ssize_t read(void* entries, std::size_t count);
  ssize_t read_from(void* entries, std::size_t count, fi_addr_t* sources);
  ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);
  ssize_t wait(void* entries, std::size_t count, const void* condition, int timeout_ms);
  ssize_t wait_from(void* entries, std::size_t count, fi_addr_t* sources, const void* condition,
                    int timeout_ms);
  int signal();

 private:
  bool next_has_failed();
  Completion pop();

  Use<Domain> domain_;
  WaitObject wait_;
  std::size_t capacity_;
  std::size_t entry_size_;
  std::deque<Completion> entries_;
  std::string error_data_;
  std::size_t reserved_ = 0;
  std::size_t reads_to_withhold_ = 0;
  std::size_t reads_before_progress_ = 0;
  bool read_is_due_ = false;
};

}  // namespace strict
