#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "base/bytes.hpp"
#include "base/mutex.hpp"
#include "base/process.hpp"

namespace yonder::memory {

/// Keeps one resource for each key while anyone holds it. Unlike a table of weak pointers, it has
/// finished releasing a resource before it makes the next for that key, as GPU drivers require.
/// The map must outlive the pointers that it returns.
template <typename Key, typename Resource>
class RefCountedMap {
 public:
  /// `make` returns a std::shared_ptr<Resource>, and is called only if `key` has none.
  template <typename Make>
  std::shared_ptr<Resource> acquire(const Key& key, const Make& make) {
    const auto entry = hold(key, make);
    return {entry->second.resource.get(), [this, entry](Resource*) { release(entry); }};
  }

 private:
  struct Counted {
    std::shared_ptr<Resource> resource;
    std::size_t holders = 0;
  };

  template <typename Make>
  typename std::map<Key, Counted>::iterator hold(const Key& key, const Make& make) {
    const base::Lock lock(mutex_);
    auto entry = entries_.find(key);
    if (entry == entries_.end()) {
      entry = entries_.emplace(key, Counted{make()}).first;
    }
    ++entry->second.holders;
    return entry;
  }

  void release(typename std::map<Key, Counted>::iterator entry) {
    if (fork_detector_.inherited()) {
      return;
    }
    const base::Lock lock(mutex_);
    if (--entry->second.holders == 0) {
      entries_.erase(entry);
    }
  }

  base::ForkDetector fork_detector_;
  base::Mutex mutex_;
  std::map<Key, Counted> entries_ GUARDED_BY(mutex_);
};

/// Converts a handle to a key. It is a string because GCC 12 wrongly warns about ordering vectors
/// of bytes.
inline std::string key_of(base::ByteView handle) {
  return {reinterpret_cast<const char*>(handle.data()), handle.size()};
}

}  // namespace yonder::memory
