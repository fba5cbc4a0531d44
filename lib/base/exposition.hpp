#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.hpp"

namespace yonder::base {

/// Writes metrics in Prometheus's text format.
class Exposition {
 public:
  /// Each is a name and a value. The value may be any text.
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  /// Begins a metric, whose samples follow. `type` is "counter", "gauge" or "histogram".
  Exposition& metric(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += concat("# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
    return *this;
  }

  /// `suffix` follows the metric's name, as "_bucket" does for a histogram.
  template <typename Value>
  Exposition& sample(Labels labels, const Value& value, std::string_view suffix = "") {
    text_ += concat(name_, suffix, braced(labels), " ", value, "\n");
    return *this;
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  static std::string braced(Labels labels) {
    std::string text;
    for (const auto& [name, value] : labels) {
      text.append(text.empty() ? "{" : ",").append(name).append("=\"");
      for (const char letter : printable(value)) {
        text.append(letter == '"' || letter == '\\' ? 1 : 0, '\\').push_back(letter);
      }
      text += '"';
    }
    return text.empty() ? text : text + "}";
  }

  std::string name_;
  std::string text_;
};

}  // namespace yonder::base
