#pragma once

#include <string>

#include "bench/results.hpp"
#include "cli/listing.hpp"
#include "doctor/pair.hpp"
#include "doctor/verdicts.hpp"

/// Every JSON format of the tool. Fields may be added; any other change raises "format_version".
namespace yonder::cli {

std::string to_json(const Listing& listing);
std::string to_json(const doctor::Facts& facts, const std::vector<doctor::Verdict>& verdicts);
std::string to_json(const doctor::PairReport& report);
std::string to_json(const bench::Run& run, const std::vector<bench::Result>& results);
/// One flat object, for a run of one case.
std::string to_json(const bench::Run& run, const bench::Result& result);

}  // namespace yonder::cli
