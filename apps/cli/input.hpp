#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/fd.hpp"
#include "yonder/span.hpp"

namespace yonder::cli {

/// A file, pipe or device whose size is known before its first byte is used.
class Input {
 public:
  /// "-" is standard input. A stream is read to its end here, and all but its start is kept in a
  /// nameless temporary file. That stops soon after `limit`, so an endless stream is no harm.
  Input(const std::string& path, std::uint64_t limit);

  /// A stream whose size exceeds the limit may be longer than this says.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool is_stream() const { return !head_.empty(); }
  [[nodiscard]] const std::string& label() const { return label_; }

  /// Fills `to`, in host or GPU memory, with the next bytes.
  void read(Span to);

 private:
  void spool(std::uint64_t limit);
  void read_to_host(std::span<std::byte> to);

  std::string label_;
  std::uint64_t size_ = 0;
  base::Bytes head_;
  std::size_t head_used_ = 0;
  base::Fd rest_;
};

}  // namespace yonder::cli
