#include "cli/table.hpp"

#include <algorithm>

namespace yonder::cli {

std::string format_row(const std::vector<Column>& columns, const Row& cells) {
  std::string line;
  for (std::size_t i = 0; i + 1 < columns.size(); ++i) {
    const std::size_t width =
        std::max({columns[i].width, columns[i].title.size(), cells[i].size()});
    const std::string padding(width - cells[i].size(), ' ');
    line += columns[i].align == Column::Align::left ? cells[i] + padding : padding + cells[i];
    line += "  ";
  }
  return line + cells.back() + "\n";
}

std::string format_titles(const std::vector<Column>& columns) {
  Row titles;
  for (const Column& column : columns) {
    titles.push_back(column.title);
  }
  return format_row(columns, titles);
}

std::string format_table(std::vector<Column> columns, const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      columns[i].width = std::max(columns[i].width, row[i].size());
    }
  }
  std::string text = format_titles(columns);
  for (const Row& row : rows) {
    text += format_row(columns, row);
  }
  return text;
}

}  // namespace yonder::cli
