#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "yonder/error.hpp"
#include "yonder/path.hpp"

namespace yonder::control {

/// A total that any thread may add to.
class Count {
 public:
  void add(std::uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

inline constexpr std::array all_routes{Route::direct, Route::local, Route::packed, Route::bounced,
                                       Route::staged};

/// Successful transfers and their bytes, by route and direction.
class Traffic {
 public:
  struct Volume {
    Count transfers;
    Count bytes;
  };

  void add(Route route, bool write, std::uint64_t transfers, std::uint64_t bytes) {
    Volume& volume = volumes_[index_of(route, write)];
    volume.transfers.add(transfers);
    volume.bytes.add(bytes);
  }
  [[nodiscard]] const Volume& on(Route route, bool write) const {
    return volumes_[index_of(route, write)];
  }

  /// Calls `visit` with each route, whether it is a write, and the Volume.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Route route : all_routes) {
      for (const bool write : {false, true}) {
        visit(route, write, on(route, write));
      }
    }
  }

 private:
  static std::size_t index_of(Route route, bool write) {
    return 2 * static_cast<std::size_t>(route) + (write ? 1 : 0);
  }

  std::array<Volume, 2 * all_routes.size()> volumes_;
};

class ErrorCounts {
 public:
  /// Each ErrorCode lies between 1 and this.
  static constexpr std::size_t last_code = static_cast<std::size_t>(ErrorCode::unsupported);

  void add(const Error& error) { counts_.at(static_cast<std::size_t>(error.code())).add(); }
  [[nodiscard]] std::uint64_t of(ErrorCode code) const {
    return counts_.at(static_cast<std::size_t>(code)).get();
  }

 private:
  std::array<Count, last_code + 1> counts_;
};

/// What a context counts apart from its own successful transfers. Thread-safe.
struct Statistics {
  /// The operations that this context started.
  ErrorCounts failed;
  /// Peers' connections, opens and steps.
  ErrorCounts refused;
  /// Peers' transfers on this context's regions, by their own word.
  Traffic reported;
  /// The bytes that this context copied out of its regions for peers, and into them.
  Count copied_out;
  Count copied_in;
  Count connections;
  Count notifications_sent;
  Count notifications_received;
};

}  // namespace yonder::control
