// What the tests need from the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace strict_test {

/// Selects the provider beside this program, and makes `settings`, such as "MR_MODE=raw TX_SIZE=2",
/// the only FI_STRICT_* variables. Breaches fail the call unless `settings` say otherwise.
void configure(const std::string& settings);

/// The provider's strict_count and strict_set_link. It must have been loaded.
std::uint64_t counted(const char* what, const char* nic = nullptr);
void set_link(const char* nic, const char* state);

/// Runs a hidden test case in a new process, whose libfabric starts with `variables`, such as
/// "A=1 B=2". Returns its output.
std::string run_alone(const std::string& test_case, const std::string& variables);

/// Runs `action` and returns what it wrote to stderr.
std::string stderr_of(const std::function<void()>& action);

/// Starts a child that runs `action` and exits with its result.
int start_child(const std::function<int()>& action);

/// Returns the child's wait status.
int wait_for_child(int child);

/// Zeroed pages, and the pointer to them that a program would hand to libfabric.
class Pages {
 public:
  enum class Kind { host, device };

  explicit Pages(std::size_t size, Kind kind = Kind::host);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  /// For device pages, a pointer that faults.
  [[nodiscard]] std::uint8_t* pointer() const { return pointer_; }
  [[nodiscard]] std::size_t size() const { return view_.size(); }
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] std::vector<std::uint8_t> contents() const { return {view_.begin(), view_.end()}; }
  /// For device pages, the file that stands in for a dma-buf.
  [[nodiscard]] int file() const { return file_; }
  void fill(unsigned seed);

 private:
  Kind kind_;
  int file_ = -1;
  std::span<std::uint8_t> view_;
  std::uint8_t* pointer_;
};

}  // namespace strict_test
