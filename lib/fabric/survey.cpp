#include "fabric/survey.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "fabric/library.hpp"
#include "fabric/providers.hpp"

namespace yonder::fabric {
namespace {

// No call says which GPU runtimes libfabric was built with. But a build that supports a runtime has
// the names of that runtime's functions in its file.
void examine_file(FabricFacts& facts) {
  std::ostringstream contents;
  contents << std::ifstream(facts.file, std::ios::binary).rdbuf();
  const std::string bytes = contents.str();
  facts.built_with_cuda = bytes.find("cuPointerGetAttribute") != std::string::npos;
  facts.built_with_rocm = bytes.find("hsa_amd_pointer_info") != std::string::npos;
}

void add(std::vector<ProviderFacts>& all, const Provider& provider) {
  auto facts = std::find_if(all.begin(), all.end(),
                            [&](const auto& known) { return known.name == provider.offer.name; });
  if (facts == all.end()) {
    const fi_info& info = provider.device_info ? *provider.device_info : *provider.info;
    facts =
        all.insert(all.end(), ProviderFacts{.name = provider.offer.name,
                                            .connected = provider.offer.connected,
                                            .offers_gpu_memory = provider.device_info != nullptr,
                                            .modes = Registrar::demanded_modes(info)});
  }
  if (std::find(facts->nics.begin(), facts->nics.end(), provider.nic.name) == facts->nics.end()) {
    facts->nics.push_back(provider.nic.name);
  }
}

void add_default(FabricFacts& facts, Providers& providers) {
  // Any address of this host will do, because only software providers depend on it.
  const std::vector<Provider>& all = providers.all();
  const auto outward = std::ranges::find_if(all, [](const Provider& provider) {
    return provider.source.family() == AF_INET && !provider.source.is_loopback();
  });
  const Wishes wishes{outward != all.end() ? outward->source : base::Address()};
  const std::vector<NicGroup> groups = providers.find(wishes);
  const auto best = std::ranges::find_if(
      groups, [](const NicGroup& group) { return !group.offer().host_only(); });
  if (best != groups.end()) {
    facts.default_provider = best->offer().name;
    facts.default_nics = best->offer().is_rdma ? best->nics() : std::vector<Nic>();
  }
  facts.missing_rdma_reason = providers.missing_rdma_reason(wishes, groups);
}

}  // namespace

FabricFacts survey_fabric() {
  FabricFacts facts;
  try {
    facts.version = version_text(library().version);
    facts.file = library().file;
    facts.reason = library().reason;
    examine_file(facts);
    Providers providers("");
    facts.restriction = providers.restriction();
    for (const Provider& provider : providers.all()) {
      add(facts.providers, provider);
    }
    add_default(facts, providers);
  } catch (const Error& failure) {
    facts.absence = failure.what();
  }
  return facts;
}

}  // namespace yonder::fabric
