#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doctor/facts.hpp"

namespace yonder::doctor {

enum class Grade : std::uint8_t {
  ok,
  note,     ///< Things work, though more slowly or on less than they could.
  problem,  ///< Something fails or will fail.
};

std::string_view to_string(Grade grade);

struct Verdict {
  std::string topic;  ///< Such as "provider" or "gpu".
  std::string subject;
  Grade grade;
  std::string finding;
  std::string remedy{};
};

/// The verdicts that need no trial.
std::vector<Verdict> judge_setup(const Facts& facts);

/// Returns judge_setup's verdicts and those on the trials. The last one says that GPUDirect works,
/// or else names all that it lacks.
std::vector<Verdict> judge(const Facts& facts);

}  // namespace yonder::doctor
