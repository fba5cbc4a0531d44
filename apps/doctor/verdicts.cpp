#include "doctor/verdicts.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cli/quantity.hpp"
#include "fabric/providers.hpp"

namespace yonder::doctor {
namespace {

using base::concat;
using memory::GpuFacts;

/// Registered regions count against the limit, and so do the 256 MiB of staging slots.
constexpr std::uint64_t ample_memlock = std::uint64_t{1} << 30;
/// Docker gives 64 MiB, which a few endpoints of the shm provider fill.
constexpr std::uint64_t ample_shm = std::uint64_t{256} << 20;
constexpr const char* instead =
    "Yonder stages GPU memory through pinned host memory between hosts, and uses GPU IPC within "
    "one";

const char* yes_or_no(bool value) { return value ? "yes" : "no"; }
bool is_cuda(const GpuFacts& gpu) { return gpu.memory.kind == Memory::Kind::cuda; }
bool is_active(const Port& port) { return port.state == "active"; }

class Judge {
 public:
  explicit Judge(const Facts& facts) : facts_(facts) {
    for (const memory::VendorFacts& vendor : facts.vendors) {
      gpus_.insert(gpus_.end(), vendor.gpus.begin(), vendor.gpus.end());
    }
  }

  std::vector<Verdict> run(bool with_trials) {
    judge_libfabric();
    judge_providers();
    judge_device_names();
    judge_settings();
    judge_ports();
    judge_fork();
    judge_memlock();
    judge_shm();
    judge_kernel();
    judge_gpus();
    judge_default();
    if (with_trials) {
      for (const Trial& trial : facts_.trials) {
        judge_trial(trial);
      }
      judge_gpudirect();
    }
    return std::move(verdicts_);
  }

 private:
  void add(Verdict verdict) { verdicts_.push_back(std::move(verdict)); }

  /// For a verdict that rules GPUDirect out.
  void add_blocker(const std::string& in_short, Verdict verdict) {
    blockers_.push_back(in_short);
    add(std::move(verdict));
  }

  [[nodiscard]] bool has_nic() const {
    const auto& providers = facts_.fabric.providers;
    return !facts_.rdma.ports.empty() ||
           std::any_of(providers.begin(), providers.end(),
                       [](const auto& provider) { return fabric::runs_on_nic(provider.name); });
  }

  [[nodiscard]] bool is_served(const GpuFacts& gpu) const {
    return is_cuda(gpu) ? facts_.fabric.built_with_cuda : facts_.fabric.built_with_rocm;
  }

  // shm offers GPU memory whether or not libfabric can drive a GPU.
  [[nodiscard]] const char* describe_memory(const fabric::ProviderFacts& provider) const {
    if (!provider.offers_gpu_memory) {
      return "host memory only";
    }
    return std::ranges::any_of(gpus_, [&](const GpuFacts& gpu) { return is_served(gpu); })
               ? "offers GPU memory"
               : "would take GPU memory, but libfabric can drive no GPU here";
  }

  void judge_libfabric() {
    const fabric::FabricFacts& library = facts_.fabric;
    if (!library.absence.empty()) {
      return add_blocker(
          "libfabric cannot be used",
          {"libfabric", "", Grade::problem, library.absence, "install libfabric 1.17 or later"});
    }
    const std::string finding = concat("built with CUDA: ", yes_or_no(library.built_with_cuda),
                                       ", with ROCm: ", yes_or_no(library.built_with_rocm), "; ",
                                       library.file, " is used because ", library.reason);
    const auto unserved =
        std::ranges::find_if_not(gpus_, [&](const GpuFacts& gpu) { return is_served(gpu); });
    if (unserved == gpus_.end()) {
      return add({"libfabric", library.version, Grade::ok, finding});
    }
    add_blocker(concat("libfabric was built without ", is_cuda(*unserved) ? "CUDA" : "ROCm"),
                {"libfabric", library.version, Grade::note, finding,
                 concat("distributions leave GPU support out; use the libfabric of Yonder's wheel, "
                        "or one built with ",
                        is_cuda(*unserved) ? "--with-cuda" : "--with-rocr",
                        ", and give its path in YONDER_LIBFABRIC")});
  }

  void judge_providers() {
    const fabric::FabricFacts& library = facts_.fabric;
    if (library.providers.empty() && library.absence.empty()) {
      add_blocker("there is no provider",
                  {"provider", "", Grade::problem, "none has remote memory access",
                   library.restriction.empty() ? "install a libfabric with tcp or verbs"
                                               : "unset or correct " + library.restriction});
    }
    for (const fabric::ProviderFacts& provider : library.providers) {
      std::vector<std::string> demands;
      demands.reserve(provider.modes.size());
      for (const fabric::MrMode& mode : provider.modes) {
        demands.push_back(concat(mode.meaning, " (", mode.name, ")"));
      }
      const bool known = fabric::is_known(provider.name);
      add({"provider", provider.name, known ? Grade::ok : Grade::note,
           concat(known ? "" : "untested with Yonder; ", describe_memory(provider), "; ",
                  demands.empty() ? "no mr_mode bits" : base::join(demands, "; "))});
    }
  }

  // verbs decides by a device's name whether to offer GPU memory.
  void judge_device_names() {
    const auto& providers = facts_.fabric.providers;
    const auto verbs = std::ranges::find(providers, "verbs", &fabric::ProviderFacts::name);
    if (gpus_.empty() || verbs == providers.end()) {
      return;
    }
    std::vector<std::string> names = verbs->nics;
    std::erase_if(names, [](const std::string& name) {
      return name.find("mlx") != std::string::npos || name.find("bnxt_re") != std::string::npos;
    });
    if (names.empty() || (verbs->offers_gpu_memory && names.size() == verbs->nics.size())) {
      return;
    }
    add_blocker("verbs does not know the NIC's name",
                {"names", "verbs", Grade::note,
                 concat("no GPU memory on ", base::join(names, ", "),
                        ": libfabric offers it only where the name holds 'mlx' or 'bnxt_re'"),
                 "on such a NIC, undo udev's renaming, as with 'rdma dev set NAME name mlx5_0'"});
  }

  void judge_settings() {
    for (const fabric::ParameterFacts& setting : facts_.settings) {
      add({"setting", setting.variable, Grade::ok,
           concat("Yonder gave libfabric ", setting.value, " for the whole process, because ",
                  setting.purpose)});
    }
    for (const SettingWarning& warning : facts_.setting_warnings) {
      add({"setting", warning.provider, Grade::note, warning.text});
    }
  }

  void judge_roce(const std::string& subject, const Port& port) {
    if (port.gids.empty()) {
      return add({"roce", subject, Grade::problem, "no GID stands for an IP address",
                  "give the port's interface an address; rdma_cm picks the GID by it"});
    }
    const std::string gids = "GIDs " + base::join(port.gids, ", ");
    if (!port.traffic_class.empty() && port.traffic_class != "0") {
      return add(
          {"roce", subject, Grade::ok, concat("traffic class ", port.traffic_class, "; ", gids)});
    }
    add({"roce", subject, Grade::note, "rdma_cm sets no traffic class; " + gids,
         concat("libfabric sets none either. If the network's lossless class is not 0, mkdir ",
                "/sys/kernel/config/rdma_cm/", port.device, " and write the class to its ports/",
                port.number, "/default_roce_tos")});
  }

  void judge_fork() {
    if (facts_.rdma.ports.empty() || !facts_.rdma.fork_safe) {
      return;
    }
    if (*facts_.rdma.fork_safe) {
      return add(
          {"fork", "", Grade::ok, "rdma-core says that a fork leaves registered memory alone"});
    }
    add({"fork", "", Grade::note, "after a fork, the NIC may use pages that the parent has lost",
         "set RDMAV_FORK_SAFE=1, or use Linux 5.13 or later"});
  }

  void judge_shm() {
    const std::optional<std::uint64_t> bytes = facts_.free_shm_bytes;
    const std::string size = bytes ? cli::format_size(*bytes) + " free" : "missing";
    if (bytes.value_or(0) >= ample_shm) {
      return add({"/dev/shm", "", Grade::ok, size});
    }
    add({"/dev/shm", "", Grade::note,
         size + ": the shm provider may have no room for its endpoints",
         "--shm-size=1g for Docker, or an emptyDir with medium: Memory for Kubernetes"});
  }

  [[nodiscard]] bool has_rdma_by_default() const { return !facts_.fabric.default_nics.empty(); }

  void judge_default() {
    const fabric::FabricFacts& library = facts_.fabric;
    if (library.default_provider.empty()) {
      return add({"default", "", Grade::note, "no provider reaches another host"});
    }
    std::vector<std::string> names;
    names.reserve(library.default_nics.size());
    for (const fabric::Nic& nic : library.default_nics) {
      names.push_back(nic.bus_id.empty() ? nic.name : concat(nic.name, " (", nic.bus_id, ")"));
    }
    Verdict verdict{
        "default", "", Grade::ok,
        concat("a connection to another host uses ", library.default_provider, " on ",
               names.empty() ? "the interface that leads there" : base::join(names, ", "))};
    if (!library.missing_rdma_reason.empty()) {
      verdict.grade = Grade::note;
      verdict.finding += ", because " + library.missing_rdma_reason;
      verdict.remedy = "YONDER_REQUIRE_RDMA=on turns this into an error";
    } else if (!has_rdma_by_default()) {
      verdict.finding += ", because there is no RDMA NIC to use";
    }
    if (!facts_.named_nics.empty()) {
      verdict.finding += concat("; YONDER_NICS=", facts_.named_nics, " overrides that");
    }
    if (!has_rdma_by_default() && has_nic()) {
      return add_blocker("a default connection uses " + library.default_provider,
                         std::move(verdict));
    }
    add(std::move(verdict));
    if (has_rdma_by_default()) {
      for (const GpuNics& gpu : facts_.gpu_nics) {
        add({"nics", yonder::to_string(gpu.memory), Grade::ok,
             concat(gpu.bus_id.empty() ? "" : gpu.bus_id + " ",
                    gpu.nics.empty() ? "has no NIC that is known to be nearer than another"
                                     : "is nearest to " + base::join(gpu.nics, ", "))});
      }
    }
  }

  void judge_ports() {
    const RdmaFacts& rdma = facts_.rdma;
    if (!rdma.missing_library.empty()) {
      return add_blocker(
          "rdma-core is not installed",
          {"rdma", "", Grade::problem, "the kernel has an RDMA device, but " + rdma.missing_library,
           "install librdmacm1 and ibverbs-providers; on Red Hat, librdmacm"});
    }
    if (!rdma.trouble.empty()) {
      add({"rdma", "", Grade::note, rdma.trouble,
           "'ibv_devinfo' shows more; in a container, pass /dev/infiniband in"});
    }
    if (!has_nic()) {
      return add_blocker(
          "there is no RDMA device",
          {"rdma", "", Grade::note, "no device found, so bytes between hosts go over tcp",
           "if there is a NIC, load its driver and install rdma-core"});
    }
    for (const Port& port : rdma.ports) {
      Verdict verdict{"rdma", concat(port.device, " port ", port.number), Grade::ok,
                      concat(port.link, ", ", port.state)};
      if (!is_active(port)) {
        verdict.grade = Grade::problem;
        verdict.remedy = port.link == "Ethernet"
                             ? "check the cable, and bring its interface up with 'ip link set'"
                         : port.state == "down" ? "check the cable and the switch port"
                                                : "start a subnet manager, such as opensm";
      }
      add(verdict);
      if (port.link == "Ethernet" && is_active(port)) {
        judge_roce(verdict.subject, port);
      }
    }
    if (!rdma.ports.empty() && std::none_of(rdma.ports.begin(), rdma.ports.end(), is_active)) {
      blockers_.emplace_back("no RDMA port is active");
    }
  }

  void judge_memlock() {
    const std::optional<std::uint64_t> limit = facts_.memlock_bytes;
    const std::string size = limit ? cli::format_size(*limit) : "unlimited";
    if (limit.value_or(ample_memlock) >= ample_memlock) {
      return add({"memlock", "", Grade::ok, size});
    }
    add({"memlock", "", has_nic() ? Grade::problem : Grade::note,
         size + (has_nic() ? ": registering more host memory than that will fail"
                           : ": too low for an RDMA NIC, though tcp and the local path need none"),
         "'ulimit -l unlimited', LimitMEMLOCK=infinity for systemd, or --ulimit memlock=-1 for "
         "Docker"});
  }

  void judge_kernel() {
    const bool dmabuf =
        facts_.kernel_has_dmabuf &&
        std::all_of(gpus_.begin(), gpus_.end(), [](const GpuFacts& gpu) { return gpu.dmabuf; });
    const std::string& loaded = facts_.peer_memory_module;
    const std::string finding = concat("dma-buf for RDMA: ", yes_or_no(facts_.kernel_has_dmabuf),
                                       ", peer-memory module: ", loaded.empty() ? "none" : loaded);
    if (dmabuf || !loaded.empty() || gpus_.empty()) {
      return add({"kernel", facts_.kernel, Grade::ok, finding});
    }
    add_blocker("there is neither dma-buf nor a peer-memory module",
                {"kernel", facts_.kernel, Grade::note, finding,
                 "'modprobe nvidia-peermem', or use Linux 5.12 or later with a GPU driver that "
                 "exports dma-bufs (NVIDIA: the open kernel modules)"});
  }

  void judge_gpus() {
    if (gpus_.empty()) {
      std::vector<std::string> causes;
      causes.reserve(facts_.vendors.size());
      for (const memory::VendorFacts& vendor : facts_.vendors) {
        causes.push_back(concat(vendor.name, ": ", vendor.absence));
      }
      add_blocker("there is no GPU",
                  {"gpu", "", Grade::note, "none found. " + base::join(causes, ". "),
                   "install the GPU's driver; without a GPU, sim memory runs the same programs"});
    }
    for (const GpuFacts& gpu : gpus_) {
      judge_gpu(gpu);
    }
  }

  void judge_gpu(const GpuFacts& gpu) {
    const std::string name = yonder::to_string(gpu.memory);
    Verdict verdict{
        "gpu", name, Grade::ok,
        concat(gpu.name, ", ", gpu.driver,
               ", unified addressing: ", yes_or_no(gpu.unified_addressing),
               ", GPUDirect: ", yes_or_no(gpu.gpudirect), ", dma-buf: ", yes_or_no(gpu.dmabuf))};
    if (!gpu.unified_addressing) {
      verdict.grade = Grade::problem;
      verdict.remedy = "Yonder needs unified addressing; use a 64-bit process and a current driver";
    } else if (!gpu.gpudirect) {
      verdict.grade = Grade::note;
      verdict.remedy = concat(
          is_cuda(gpu) ? "consumer (GeForce) cards lack GPUDirect RDMA, and asking them for P2P "
                         "tokens gives CUDA_ERROR_INVALID_DEVICE; no setting changes that. "
                       : "a NIC cannot reach all of its memory; turn on Resizable BAR and Above 4G "
                         "Decoding in the firmware. ",
          instead);
    }
    if (verdict.grade == Grade::ok) {
      return add(std::move(verdict));
    }
    add_blocker(name + " has no GPUDirect", std::move(verdict));
  }

  [[nodiscard]] std::string remedy_for_fallback(const Trial& trial) const {
    if (trial.provider == "local") {
      return "run both processes as one user, in one PID and IPC namespace, with access to the "
             "same GPU";
    }
    if (trial.memory == Memory::host()) {
      return "raise the memlock limit";
    }
    if (trial.memory == Memory::sim() || trial.provider.starts_with("tcp") ||
        trial.provider == "sockets") {
      return "";
    }
    return blockers_.empty() ? "FI_LOG_LEVEL=warn shows why the provider refuses"
                             : "see the gpudirect line";
  }

  void judge_trial(const Trial& trial) {
    const std::string subject = concat(trial.provider, ", ", cli::format_memory(trial.memory));
    if (!trial.path) {
      return add({"read", subject, Grade::problem, trial.failure,
                  "FI_LOG_LEVEL=warn and YONDER_LOG=debug show more"});
    }
    const Path& path = *trial.path;
    if (path.reason.empty()) {
      return add({"read", subject, Grade::ok, yonder::to_string(path)});
    }
    const std::string remedy = remedy_for_fallback(trial);
    add({"read", subject, Grade::note, yonder::to_string(path),
         remedy.empty() ? "none: this is the provider's best path for that memory" : remedy});
  }

  void judge_gpudirect() {
    for (const Trial& trial : facts_.trials) {
      const bool on_gpu =
          trial.memory.kind == Memory::Kind::cuda || trial.memory.kind == Memory::Kind::hip;
      if (on_gpu && has_rdma_by_default() && trial.path &&
          trial.path->provider == facts_.fabric.default_provider &&
          trial.path->route == Route::direct) {
        return add({"gpudirect", "", Grade::ok,
                    concat("works: ", trial.provider, " read ", yonder::to_string(trial.memory),
                           " directly")});
      }
    }
    add({"gpudirect", "", Grade::note,
         "does not work here: " + (blockers_.empty() ? "no RDMA provider read GPU memory directly"
                                                     : base::join(blockers_, "; ")),
         concat("see the lines above. Meanwhile ", instead)});
  }

  const Facts& facts_;
  std::vector<GpuFacts> gpus_;
  std::vector<Verdict> verdicts_;
  std::vector<std::string> blockers_;
};

}  // namespace

std::string_view to_string(Grade grade) {
  return grade == Grade::ok ? "ok" : grade == Grade::note ? "note" : "problem";
}

std::vector<Verdict> judge_setup(const Facts& facts) { return Judge(facts).run(false); }

std::vector<Verdict> judge(const Facts& facts) { return Judge(facts).run(true); }

}  // namespace yonder::doctor
