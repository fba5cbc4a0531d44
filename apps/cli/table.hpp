#pragma once

#include <string>
#include <vector>

namespace yonder::cli {

struct Column {
  enum class Align { left, right };

  std::string title;
  Align align = Align::left;
  std::size_t width = 0;  ///< At least the title's.
};

using Row = std::vector<std::string>;

/// One line. The last column is not padded, so it may hold text of any width.
std::string format_row(const std::vector<Column>& columns, const Row& cells);
std::string format_titles(const std::vector<Column>& columns);
/// The titles and the rows, with each column as wide as it needs to be.
std::string format_table(std::vector<Column> columns, const std::vector<Row>& rows);

}  // namespace yonder::cli
