#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/mutex.hpp"
#include "engine/atomic_counters.hpp"
#include "fabric/registrar.hpp"

namespace yonder::engine {

/// The present state of a context's connections, added up.
struct Gauges {
  struct Rail {
    unsigned open_lanes = 0;
    unsigned down_lanes = 0;
    std::set<std::shared_ptr<fabric::Registrar>> registrars;
  };

  std::size_t connected_peers = 0;
  std::size_t connecting_peers = 0;
  std::size_t pending_transfers = 0;
  std::uint64_t pending_bytes = 0;
  /// By the names of the provider and the NIC.
  std::map<std::pair<std::string, std::string>, Rail> rails;
};

/// Adds up a context's connections when it is asked to, so that a transfer has to count itself only
/// with its own connection. Thread-safe.
class Ledger {
 public:
  class Account {
   public:
    virtual ~Account() = default;

    [[nodiscard]] virtual const AtomicCounters& totals() const = 0;
    virtual void add_to(Gauges& gauges) = 0;
  };

  void open(Account& account) EXCLUDES(mutex_) {
    const base::Lock lock(mutex_);
    accounts_.insert(&account);
  }
  /// The account's totals stay in the sum.
  void close(Account& account) EXCLUDES(mutex_) {
    const base::Lock lock(mutex_);
    closed_.add(account.totals());
    accounts_.erase(&account);
  }

  void add_to(AtomicCounters& sum) EXCLUDES(mutex_) {
    const base::Lock lock(mutex_);
    sum.add(closed_);
    for (const Account* account : accounts_) {
      sum.add(account->totals());
    }
  }
  void add_to(Gauges& gauges) EXCLUDES(mutex_) {
    const base::Lock lock(mutex_);
    for (Account* account : accounts_) {
      account->add_to(gauges);
    }
  }

 private:
  base::Mutex mutex_;
  std::set<Account*> accounts_ GUARDED_BY(mutex_);
  AtomicCounters closed_ GUARDED_BY(mutex_);
};

}  // namespace yonder::engine
