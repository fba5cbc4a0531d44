#include "bench/sampling.hpp"

#include <algorithm>
#include <cmath>

#include "cli/interrupt.hpp"

namespace yonder::bench {
namespace {

constexpr std::size_t planned_rounds = 8;
constexpr std::size_t fewest_rounds = 3;
/// Bounds the memory for samples of a few nanoseconds.
constexpr std::size_t most_samples_per_turn = 20000;

using Samples = std::vector<Duration>;

void take_turn(const Contender& contender, Duration length, Samples& samples) {
  if (contender.set_active) {
    contender.set_active(true);
  }
  const base::Time end = base::after(length);
  std::size_t taken = 0;
  do {
    cli::throw_if_interrupted();
    samples.push_back(std::max(contender.sample(), Duration(1)));
  } while (++taken < most_samples_per_turn && base::Clock::now() < end);
  if (contender.set_active) {
    contender.set_active(false);
  }
}

Timing summarize(const Contender& contender, Samples& samples) {
  std::ranges::sort(samples);
  const auto quantile_us = [&](double share) {
    const auto rank = static_cast<std::size_t>(std::ceil(share * samples.size()));
    return std::chrono::duration<double, std::micro>(samples[rank - 1]).count();
  };
  return {.name = contender.name,
          .bytes = contender.bytes,
          .samples = samples.size(),
          .p50_us = quantile_us(0.5),
          .p99_us = quantile_us(0.99),
          .max_us = quantile_us(1),
          .spread = (quantile_us(0.75) - quantile_us(0.25)) / quantile_us(0.5)};
}

}  // namespace

std::vector<Timing> race(const std::vector<Contender>& contenders, Duration budget) {
  // First use pays for connections, slots and mappings.
  for (const Contender& contender : contenders) {
    Samples warm_up;
    take_turn(contender, Duration::zero(), warm_up);
  }

  const Duration turn = budget / (planned_rounds * contenders.size());
  const base::Time end = base::after(budget);
  std::vector<Samples> samples(contenders.size());
  for (std::size_t round = 0; round < fewest_rounds || base::Clock::now() < end; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      const std::size_t next = (round + i) % contenders.size();
      take_turn(contenders[next], turn, samples[next]);
    }
  }

  std::vector<Timing> timings;
  timings.reserve(contenders.size());
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    timings.push_back(summarize(contenders[i], samples[i]));
  }
  return timings;
}

}  // namespace yonder::bench
