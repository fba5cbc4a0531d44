#include "fabric/turnstile.hpp"

#include <fcntl.h>
#include <sodium.h>
#include <sys/mman.h>

#include <array>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace yonder::fabric {
namespace {

constexpr std::uint32_t occupied = 1;
constexpr std::uint32_t shut_for_good = 2;
/// Outlasts an idle poll by the other side.
constexpr int attempts = 256;

std::string name_for(const base::Secret& secret) {
  std::array<char, 2 * sizeof secret + 1> hex{};
  sodium_bin2hex(hex.data(), hex.size(), reinterpret_cast<const unsigned char*>(secret.data()),
                 secret.size());
  return base::concat("/yonder-", hex.data());
}

}  // namespace

Turnstile::Turn::Turn(Turnstile* turnstile) {
  if (turnstile == nullptr || turnstile->inside_) {
    return;
  }
  granted_ = false;
  for (int attempt = 0; attempt < attempts && !granted_; ++attempt) {
    std::uint32_t free = 0;
    granted_ = turnstile->taken_->load() == 0 &&
               turnstile->taken_->compare_exchange_strong(free, occupied);
  }
  if (granted_) {
    held_ = turnstile;
    held_->inside_ = true;
  }
}

Turnstile::Turn::~Turn() {
  if (held_ != nullptr) {
    held_->inside_ = false;
    held_->taken_->fetch_and(~occupied);
  }
}

Turnstile::Turnstile(const base::Secret& secret, bool create) : name_(name_for(secret)) {
  const base::Fd file(shm_open(name_.c_str(), O_RDWR | (create ? O_CREAT | O_EXCL : 0), 0600));
  void* page = MAP_FAILED;
  if (file && posix_fallocate(file.get(), 0, sizeof *taken_) == 0) {
    page = mmap(nullptr, sizeof *taken_, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  }
  const int number = errno;
  if (page == MAP_FAILED || !create) {
    shm_unlink(name_.c_str());
  }
  if (page == MAP_FAILED) {
    base::fail(ErrorCode::fabric_failure, "shm needs both peers to share /dev/shm, as one user: ",
               std::generic_category().message(number));
  }
  taken_ = static_cast<std::atomic<std::uint32_t>*>(page);
}

void Turnstile::shut(Duration patience) {
  const base::Time deadline = base::after(patience);
  while ((taken_->fetch_or(shut_for_good) & occupied) != 0 && base::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

Turnstile::~Turnstile() {
  munmap(taken_, sizeof *taken_);
  shm_unlink(name_.c_str());
}

}  // namespace yonder::fabric
