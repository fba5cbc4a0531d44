#include "memory/gpu/survey.hpp"

#include "base/signals.hpp"
#include "memory/gpu/driver.hpp"

namespace yonder::memory {

std::vector<VendorFacts> survey_gpus() {
  std::vector<VendorFacts> all;
  for (const gpu::Vendor* vendor : {&gpu::cuda_vendor, &gpu::hip_vendor}) {
    VendorFacts& facts = all.emplace_back(VendorFacts{vendor->kind, vendor->name});
    try {
      const base::SignalGuard guard;
      const std::unique_ptr<gpu::Driver> driver = vendor->load();
      for (int ordinal = 0, count = driver->count_devices(); ordinal < count; ++ordinal) {
        facts.gpus.push_back(driver->describe(ordinal));
      }
    } catch (const Error& failure) {
      facts.absence = failure.what();
    }
  }
  return all;
}

}  // namespace yonder::memory
