#pragma once

#include <memory>

#include "transfer/job.hpp"

// The entry points of the transfer layer. A refusal is returned as a job that has already failed.
namespace yonder::transfer {

std::shared_ptr<Job> start(const std::shared_ptr<peer::Remote>& remote, Access access,
                           std::uint64_t offset, ConstSpan local, const TransferOptions& options);

/// `plan` may be null, for an empty batch.
std::shared_ptr<Job> start(peer::Session& session, Access access, std::shared_ptr<const Plan> plan,
                           const TransferOptions& options);

memory::Device& device_of(const GpuStream& stream);

}  // namespace yonder::transfer
