#include "transfer/copier.hpp"

#include <climits>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "transfer/host_copy.hpp"

namespace yonder::transfer {
namespace {

/// Lists this short use the GPU's copy engines instead of a kernel, because those need not wait for
/// the application's kernels.
constexpr std::size_t few_copies = 2;

}  // namespace

bool PendingCopy::finished() {
  try {
    if (stream_ != nullptr && stream_->reached(ticket_)) {
      stream_ = nullptr;
    }
  } catch (...) {
    std::exchange(stream_, nullptr)->drain();
    throw;
  }
  return stream_ == nullptr;
}

void PendingCopy::drain() noexcept {
  if (stream_ != nullptr) {
    stream_->drain();
  }
}

std::span<memory::Copy> Copier::scratch() {
  scratch_.resize(scratch_pieces);
  return scratch_;
}

Copier::PerDevice& Copier::state_of(memory::Device& device) {
  for (PerDevice& known : devices_) {
    if (known.device == &device) {
      return known;
    }
  }
  return devices_.emplace_back(PerDevice{&device, device.open_stream(), nullptr});
}

base::Reason Copier::fallback_reason(memory::Device* device, std::size_t pieces) {
  if (device == nullptr || pieces <= few_copies || device->no_kernel_reason().empty()) {
    return nullptr;
  }
  base::Reason& reason = state_of(*device).fallback_reason;
  if (!reason) {
    reason = base::reason("pieces are copied one by one: ", device->no_kernel_reason());
  }
  return reason;
}

PendingCopy Copier::run(memory::Device* device, const CopyList& list) {
  if (device == nullptr) {
    copy_on_cpu(list.copies, list.bypass_cache);
    return {};
  }
  memory::Stream& stream = *state_of(*device).stream;
  try {
    if (list.copies.size() > few_copies) {
      stream.copy_all(list.copies, list.bytes);
    } else {
      for (const memory::Copy& copy : list.copies) {
        stream.copy(copy);
      }
    }
    return PendingCopy(stream);
  } catch (...) {
    stream.drain();
    throw;
  }
}

PendingCopy Copier::pull(memory::Device* device, const CopyList& list,
                         const peer::LocalPeer* process, Slot* bounce) {
  if (bounce != nullptr) {
    first_leg_.clear();
    std::byte* next = bounce->data();
    for (memory::Copy& copy : list.copies) {
      first_leg_.push_back({next, std::exchange(copy.from, next), copy.size});
      next += copy.size;
    }
    if (process != nullptr) {
      read_process(*process, first_leg_);
    } else {
      copy_on_cpu(first_leg_, false);
    }
  } else if (process != nullptr) {
    read_process(*process, list.copies);
    return {};
  }
  return run(device, list);
}

void Copier::read_process(const peer::LocalPeer& process, std::span<const memory::Copy> copies) {
  while (!copies.empty()) {
    const auto part = copies.first(std::min<std::size_t>(copies.size(), IOV_MAX));
    copies = copies.subspan(part.size());
    to_.clear();
    from_.clear();
    std::uint64_t total = 0;
    for (const memory::Copy& copy : part) {
      to_.push_back({copy.to, copy.size});
      from_.push_back({const_cast<std::byte*>(copy.from), copy.size});  // NOLINT(*-const-cast)
      total += copy.size;
    }
    if (const int number = process.read(to_, from_, total); number != 0) {
      // The job restarts on a slower transport, which either works or gives the proper error.
      base::fail(ErrorCode::fallback_refused, "cross-process copy failed (process_vm_readv: ",
                 std::generic_category().message(number), ")");
    }
  }
}

}  // namespace yonder::transfer
