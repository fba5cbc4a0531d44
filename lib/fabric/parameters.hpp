#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "yonder/memory.hpp"

// libfabric takes some parameters from the environment only. Yonder leaves the environment alone
// where it can: it answers libfabric's getenv instead, and only during its own calls.
namespace yonder::fabric {

/// Call this before libfabric is loaded. Throws if YONDER_PROVIDER_SETTINGS has a bad value.
void choose_parameters();
/// Makes the library behind `handle` see the chosen parameters.
void hook_parameters(void* handle) noexcept;

/// While this lives, libfabric sees Yonder's parameters in this thread, as it does under
/// OwnSockets. It does not nest.
class OwnParameters {
 public:
  OwnParameters() { in_force_ = true; }
  OwnParameters(const OwnParameters&) = delete;
  OwnParameters& operator=(const OwnParameters&) = delete;
  ~OwnParameters() { in_force_ = false; }

  static bool are_in_force() { return in_force_; }

 private:
  static inline thread_local bool in_force_ = false;
};

// Call the rest only after providers have been discovered, because libfabric starts then.

/// A parameter that libfabric has taken from Yonder, and that holds for its other users too.
struct ParameterFacts {
  std::string variable;
  std::string value;
  std::string purpose;
};
std::vector<ParameterFacts> process_wide_parameters();

/// Returns a sentence for each thing that the provider cannot promise with the parameters in
/// force. Each names its remedy.
std::vector<std::string> parameter_warnings(std::string_view provider);

/// Returns false if the user has told libfabric not to use dma-bufs for this kind of GPU.
bool is_dmabuf_allowed(Memory::Kind kind);
/// Returns why cxi would move the wrong bytes of this kind of GPU memory, or "".
std::string cxi_gpu_hazard(Memory::Kind kind);
/// Whether fork() copies pinned pages for the child, so that the parent keeps those that the NIC
/// uses.
bool kernel_copies_pinned_pages();

}  // namespace yonder::fabric
