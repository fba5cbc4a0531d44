#pragma once

#include <memory>
#include <vector>

#include "engine/calls.hpp"

// The kinds of Call.
namespace yonder::engine {

/// It ends once the first lane is ready. If it fails, the session closes.
class ConnectCall final : public Call {
 public:
  ConnectCall(std::shared_ptr<Origin> own_origin, Calls& calls, control::Session& session)
      : Call(std::move(own_origin), calls), session_(session) {}

 private:
  bool send(control::Imports& imports) override;
  void on_ending() noexcept override;

  control::Session& session_;
};

class OpenCall final : public Call {
 public:
  using Remotes = std::vector<std::shared_ptr<control::Remote>>;

  OpenCall(std::shared_ptr<Origin> own_origin, Calls& calls, Remotes remotes)
      : Call(std::move(own_origin), calls), remotes_(std::move(remotes)) {}

 private:
  bool send(control::Imports& imports) override;
  void on_ending() noexcept override;

  Remotes remotes_;
  std::size_t sent_ = 0;
  std::size_t unanswered_ = 0;
};

class ListCall final : public Call {
 public:
  /// `connection` keeps the connection open.
  ListCall(std::shared_ptr<Origin> own_origin, Calls& calls, std::shared_ptr<void> connection)
      : Call(std::move(own_origin), calls), connection_(std::move(connection)) {}

  /// Call this after a successful end.
  [[nodiscard]] std::vector<Descriptor> regions() const;

 private:
  bool send(control::Imports& imports) override;
  void on_ending() noexcept override { connection_.reset(); }

  std::shared_ptr<void> connection_;
  /// Joining them is left to the caller, because it takes long for a worker.
  std::vector<std::vector<Descriptor>> pages_;
};

class MetricsCall final : public Call {
 public:
  /// `session` keeps the connection open.
  MetricsCall(std::shared_ptr<Origin> own_origin, Calls& calls,
              std::shared_ptr<control::Session> session)
      : Call(std::move(own_origin), calls), session_(std::move(session)) {}

  /// Call this after a successful end.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  bool send(control::Imports& imports) override;
  void on_ending() noexcept override { session_.reset(); }

  std::shared_ptr<control::Session> session_;
  std::string text_;
};

class AtomicCall final : public Call {
 public:
  AtomicCall(std::shared_ptr<Origin> own_origin, Calls& calls,
             std::shared_ptr<control::Remote> remote, const wire::Atomic& atomic)
      : Call(std::move(own_origin), calls), remote_(std::move(remote)), atomic_(atomic) {}

  /// Call this after a successful end.
  [[nodiscard]] std::uint64_t old_value() const { return old_value_; }

 private:
  bool send(control::Imports& imports) override;
  void on_ending() noexcept override { remote_.reset(); }

  std::shared_ptr<control::Remote> remote_;
  const wire::Atomic atomic_;
  std::uint64_t old_value_ = 0;
};

}  // namespace yonder::engine
