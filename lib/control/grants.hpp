#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <unordered_map>
#include <variant>

#include "base/mutex.hpp"
#include "base/reactor.hpp"
#include "control/session.hpp"

namespace yonder::control {

/// The owner's side of a lane: it answers the peer's questions, and knows which regions the peer
/// has open, under handles that the peer chose. Apart from Holder's functions, only the lane's
/// worker uses it.
class Grants final : public Holder {
 public:
  Grants(const std::shared_ptr<base::Task>& lane, std::shared_ptr<Session> session,
         const LaneSetup& setup);

  /// Queues a list, an open or a request for metrics.
  void on_question(wire::Type type, base::ByteView message);
  /// Answers queued questions. Whatever can block runs on the executor.
  void answer_questions();
  /// Answers have this registrar's keys from now on.
  void use(std::shared_ptr<fabric::Registrar> registrar) { registrar_ = std::move(registrar); }
  /// Whether the peer has ever been given a key.
  [[nodiscard]] bool has_given_keys() const { return has_given_keys_; }
  [[nodiscard]] bool is_busy() const { return busy_; }
  void on_apply(const wire::Apply& request);

  /// Closes a handle. The region stays held until release_detached() gets `copies` or more.
  void on_detach(std::uint64_t handle, std::uint64_t copies);
  /// Says that this many of the copies that were started for the peer have finished.
  void release_detached(std::uint64_t copies);
  [[nodiscard]] bool has_detached() const { return !detached_.empty(); }

  /// Returns the region if the peer has it open and it grants `wanted`. Throws otherwise.
  [[nodiscard]] const ExposedRegion& require(std::uint64_t handle, Access wanted) const;
  /// Releases all regions. Call it only once the peer cannot reach them any more.
  /// Returns false if that has been done before.
  bool clear() noexcept;

  void revoke(std::uint64_t handle) override EXCLUDES(granting_);
  void evict(const Error& why) override { session_->close(why); }

 private:
  using Entries = std::vector<Catalog::Entry>;

  struct Question {
    base::Bytes message;
    /// Its names point into the message.
    std::variant<wire::List, wire::Open, wire::AskMetrics> request{};
  };
  struct Detached {
    Catalog::Entry region;
    std::uint64_t handle;
    std::uint64_t copies;
  };

  [[nodiscard]] bool is_prepared(const Catalog::Entry& region,
                                 const fabric::Registrar& registrar) const;
  /// Whether a writer's flushing read needs a byte other than the region's own.
  [[nodiscard]] bool needs_flush_byte(const ExposedRegion& region,
                                      const fabric::Registrar& registrar) const;
  void prepare(ExposedRegion& region, fabric::Registrar& registrar) const;
  [[nodiscard]] wire::Placement placement_of(const ExposedRegion& region,
                                             const fabric::Registrar& registrar);
  void answer_list(const wire::List& request, const std::shared_ptr<fabric::Registrar>& registrar);
  void answer_metrics(const wire::AskMetrics& request);
  void answer_open(const wire::Open& request, const std::shared_ptr<fabric::Registrar>& registrar);
  void send_opened(const Entries& entries, const fabric::Registrar& registrar) EXCLUDES(granting_);
  /// Opens a region for the peer. What it throws is sent to the peer as the refusal.
  void grant(const wire::Open::Wanted& wanted, const Catalog::Entry& region,
             const fabric::Registrar& registrar, wire::Grant& granted);
  /// Runs `work` on the executor and then `answer`, which finishes the oldest question.
  void offload(std::function<void()> work, std::function<void()> answer);
  void pop_question();

  base::Task& lane_;
  const std::weak_ptr<base::Task> weak_lane_;
  const bool is_first_;
  const bool confirms_delivery_;
  const std::shared_ptr<Session> session_;
  const std::shared_ptr<wire::Channel> channel_;
  std::shared_ptr<fabric::Registrar> registrar_;
  /// The last region's bus path, and its nearest NICs.
  std::pair<const std::string*, fabric::NicMask> nearest_{};

  /// Keeps a revoke from overtaking the answer that opens its handle.
  base::Mutex granting_;
  std::unordered_map<std::uint64_t, Catalog::Entry> open_;
  std::deque<Detached> detached_;
  std::deque<Question> questions_;
  std::set<std::uint64_t> withdrawn_;  ///< Handles that were detached while questions waited.
  std::size_t queued_bytes_ = 0;
  bool has_given_keys_ = false;
  bool busy_ = false;
  bool cleared_ = false;
};

}  // namespace yonder::control
