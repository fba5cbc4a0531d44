#pragma once

#include <string>

#include "base/bytes.hpp"
#include "base/fd.hpp"
#include "yonder/span.hpp"

namespace yonder::cli {

/// Where `read` puts its bytes. A regular file, also one behind symbolic links, appears whole at
/// commit() or not at all. Devices, FIFOs and open descriptors are written in place.
class Output {
 public:
  /// "-" is standard output.
  explicit Output(const std::string& path);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  [[nodiscard]] bool is_terminal() const;

  /// Appends `from`, which is in host or GPU memory.
  void write(ConstSpan from);
  void commit();

 private:
  void open_in_place(const std::string& path);
  void open_beside(const std::string& destination);
  [[noreturn]] void fail(const char* action) const;

  std::string label_;
  base::Fd file_;
  std::string temporary_;
  std::string destination_;
  base::Bytes download_;
};

}  // namespace yonder::cli
