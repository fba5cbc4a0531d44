#pragma once

#include "path/data_path.hpp"

// The paths between two processes on one host. The process whose memory changes does the copy, so
// a frozen peer cannot write late. The exceptions are a small store, which the owner can
// withdraw, and pushed.hpp.
namespace yonder::path {

/// Copies straight from the other process's memory, through a mapping or a system call.
class LocalPath : public DataPath {
 public:
  void prepare(const control::Terms& terms, fabric::Registrar* registrar,
               TransferState& transfer) const override;
  bool move_at_once(const control::Terms& terms, const TransferState& transfer,
                    PathRecord& record) const override;
  [[nodiscard]] bool applies(const Candidate& candidate, base::Reason& why_not) const override;
  [[nodiscard]] plan::Limits limits(const Candidate& candidate) const override;
  [[nodiscard]] bool may_join(const Candidate& first, const Candidate& next) const override;
  Progress advance(Step& step) const override;
  [[nodiscard]] bool serves(wire::Type request) const override;
  Progress serve(Request& request) const override;

 protected:
  /// Returns the limits of a step that this process copies from GPU to GPU.
  static plan::Limits long_list_limits(const Candidate& candidate);
};

/// Copies from a slot that the other process fills, where its own memory cannot be reached.
class RelayedPath final : public DataPath {
 public:
  /// With `on_gpu` the slot is on the GPU, which needs one kind of GPU at both ends.
  explicit RelayedPath(bool on_gpu) : on_gpu_(on_gpu) {}

  [[nodiscard]] bool applies(const Candidate& candidate, base::Reason& why_not) const override;
  [[nodiscard]] plan::Limits limits(const Candidate& candidate) const override;
  Progress advance(Step& step) const override;
  void on_refused(Step& step) const override;

 private:
  bool prepare_step(Step& step) const;
  bool read_lease(Step& step) const;

  const bool on_gpu_;
};

}  // namespace yonder::path
