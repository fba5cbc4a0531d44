#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "support/outcome.hpp"
#include "yonder/descriptor.hpp"
#include "yonder/options.hpp"
#include "yonder/path.hpp"

namespace yonder::test {

/// Values on their way between two runs of this executable. They are taken in the order put.
class Message {
 public:
  template <typename... Values>
  void put(const Values&... values) {
    reading_ = false;
    (visit(const_cast<Values&>(values)), ...);
  }

  template <typename Value>
  Value take() {
    reading_ = true;
    Value value{};
    visit(value);
    return value;
  }

  /// Both return false if the other process is gone.
  [[nodiscard]] bool send(int socket) const;
  [[nodiscard]] bool receive(int socket);

 private:
  template <typename Value>
  requires(std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value> &&
           !std::is_array_v<Value>) void visit(Value& value) {
    visit_bytes(&value, sizeof value);
  }

  template <typename Element>
  void visit(std::vector<Element>& values) {
    std::size_t size = values.size();
    visit(size);
    if (reading_) values.resize(size);
    if constexpr (std::is_trivially_copyable_v<Element>) {
      visit_bytes(values.data(), size * sizeof(Element));
    } else {
      for (Element& value : values) visit(value);
    }
  }

  void visit(std::string& text);
  void visit(Path& path);
  void visit(Outcome& outcome);
  void visit(Descriptor& descriptor);
  void visit(ContextOptions& options);
  void visit_bytes(void* data, std::size_t size);

  std::vector<std::byte> bytes_;
  std::size_t taken_ = 0;
  bool reading_ = false;
};

}  // namespace yonder::test
