#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/cases.hpp"
#include "bench/results.hpp"
#include "bench/rig.hpp"
#include "bench/sampling.hpp"

namespace yonder::bench {

/// Times each kind of case against its references, and checks the bytes.
class Trials {
 public:
  /// Sets up memory and connections for all of `cases`.
  Trials(Rig& rig, const Options& options, const std::vector<Case>& cases);

  /// References that cannot be measured, and why.
  [[nodiscard]] const std::vector<std::string>& skipped() const { return skipped_; }

  Result run(const Case& which);

 private:
  void time_transfer(Result& result);
  void time_tensors(Result& result);
  void time_under_load(Result& result);
  /// The first contender is the case itself.
  void record(const std::vector<Contender>& contenders, Result& result) const;

  Contender plain_loop(PageSampler& sampler, const Shape& shape);
  Contender copy_limit(PageSampler& sampler, const Shape& shape) const;

  Rig& rig_;
  const Options& options_;
  const PoolPair& pools_;
  const PoolPair* host_pools_ = nullptr;  ///< The same as pools_, unless those are on a device.
  std::optional<Pool> copy_destination_;
  std::vector<std::string> skipped_;
};

}  // namespace yonder::bench
