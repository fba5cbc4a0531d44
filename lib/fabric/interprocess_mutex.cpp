#include "fabric/interprocess_mutex.hpp"

#include <fcntl.h>
#include <sodium.h>
#include <sys/mman.h>

#include <array>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "fabric/shm_hooks.hpp"

namespace yonder::fabric {
namespace {

constexpr std::uint32_t locked_bit = 1;
constexpr std::uint32_t closed_bit = 2;
/// This many attempts outlast an idle poll by the other process.
constexpr int attempts = 256;

std::string name_for(const base::Secret& secret) {
  std::array<char, 2 * sizeof secret + 1> hex{};
  sodium_bin2hex(hex.data(), hex.size(), reinterpret_cast<const unsigned char*>(secret.data()),
                 secret.size());
  return base::concat("/yonder-", hex.data());
}

}  // namespace

InterprocessMutex::TryLock::TryLock(InterprocessMutex* provider_mutex) {
  if (provider_mutex == nullptr || provider_mutex->held_here_) {
    return;
  }
  granted_ = false;
  for (int attempt = 0; attempt < attempts && !granted_; ++attempt) {
    std::uint32_t free = 0;
    granted_ = provider_mutex->state_->load() == 0 &&
               provider_mutex->state_->compare_exchange_strong(free, locked_bit);
  }
  if (granted_) {
    held_ = provider_mutex;
    held_->held_here_ = true;
  }
}

InterprocessMutex::TryLock::~TryLock() {
  if (held_ != nullptr) {
    held_->held_here_ = false;
    held_->state_->fetch_and(~locked_bit);
  }
}

InterprocessMutex::InterprocessMutex(const base::Secret& secret, bool create)
    : name_(name_for(secret)) {
  require_segment_in_shm();
  const base::Fd file(shm_open(name_.c_str(), O_RDWR | (create ? O_CREAT | O_EXCL : 0), 0600));
  int number = file ? posix_fallocate(file.get(), 0, sizeof *state_) : errno;
  void* page = MAP_FAILED;
  if (number == 0) {
    page = mmap(nullptr, sizeof *state_, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    number = errno;
  }
  if (page == MAP_FAILED || !create) {
    shm_unlink(name_.c_str());
  }
  if (page == MAP_FAILED && number == ENOSPC) {
    throw shm_is_full();
  }
  if (page == MAP_FAILED) {
    base::fail(ErrorCode::fabric_failure, "shm needs both peers to share /dev/shm, as one user: ",
               std::generic_category().message(number));
  }
  state_ = static_cast<std::atomic<std::uint32_t>*>(page);
}

void InterprocessMutex::close(Duration timeout) {
  const base::Time deadline = base::after(timeout);
  while ((state_->fetch_or(closed_bit) & locked_bit) != 0 && base::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

InterprocessMutex::~InterprocessMutex() {
  munmap(state_, sizeof *state_);
  shm_unlink(name_.c_str());
}

}  // namespace yonder::fabric
