#include "bench/cases.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "cli/quantity.hpp"

namespace yonder::bench {
namespace {

using cli::kib;
using cli::mib;

struct Group {
  std::string_view name;
  std::string_view members;
};

constexpr std::array groups{
    Group{"sizes", "8B,256B,4KiB,64KiB,1MiB,16MiB,64MiB,256MiB"},
    Group{"shapes", "100000x576B,16384x16KiB,32000x16KiB,8192x32KiB,8192x4KiB"},
    Group{"scaling", "20000x64B,200000x64B,2000000x64B"},
};

Case transfer_case(std::uint64_t working_set, std::uint64_t piece, std::uint64_t count) {
  return {(count == 1 ? "" : base::concat(count, "x")) + cli::format_exact_size(piece),
          CaseKind::transfer, Shape::over(working_set, piece, count)};
}

Case parse_case(const std::string& name, std::uint64_t working_set) {
  if (name == "regions") {
    return {name, CaseKind::transfer, Shape::over(working_set, 2 * kib, 101000, 101)};
  }
  if (name == "tensors") {
    return {name, CaseKind::tensors, Shape::over(0, 16 * kib, 1265, 1265)};
  }
  if (name == "under-load") {
    const std::uint64_t load = 4 * std::max(Shape::over(working_set, 1).pool_bytes(), mib);
    return {name, CaseKind::under_load, Shape::over(load, 8)};
  }
  if (name[0] < '0' || name[0] > '9') {
    base::fail(ErrorCode::invalid_argument, "there is no case ", base::quote(name),
               "; 'yonder bench --help' lists them");
  }
  const std::size_t times = name.find('x', name.starts_with("0x") ? 2 : 0);
  if (times == std::string::npos) {
    return transfer_case(working_set, cli::parse_size(name), 1);
  }
  return transfer_case(working_set, cli::parse_size(name.substr(times + 1)),
                       cli::parse_count(name.substr(0, times)));
}

}  // namespace

std::vector<Case> select_cases(const Options& options) {
  if (options.piece) {
    return {transfer_case(options.working_set, *options.piece, options.pieces)};
  }
  std::vector<Case> cases;
  for (const std::string& word : base::split(options.cases, ',')) {
    const auto* group = std::ranges::find(groups, word, &Group::name);
    for (const std::string& name :
         base::split(group == groups.end() ? word : group->members, ',')) {
      Case next = parse_case(name, options.working_set);
      if (std::ranges::find(cases, next.name, &Case::name) == cases.end()) {
        cases.push_back(std::move(next));
      }
    }
  }
  if (cases.empty()) {
    base::fail(ErrorCode::invalid_argument, "--cases names no case");
  }
  return cases;
}

}  // namespace yonder::bench
