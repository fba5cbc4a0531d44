#include "keys.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

namespace strict {
namespace {

constexpr std::uint64_t kMappedKeyTag = std::uint64_t{0x3a99ed} << 40;

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> serial{0};
  return ++serial;
}

// The key, then filler that depends on it, so that a key which was cut short is noticed.
std::vector<std::uint8_t> raw_form(std::uint64_t key, std::size_t size) {
  std::vector<std::uint8_t> bytes(size);
  for (std::size_t i = 0; i < size; ++i) {
    bytes[i] = static_cast<std::uint8_t>(i < sizeof key ? key >> (8 * i) : (key + 2 * i) | 1U);
  }
  return bytes;
}

}  // namespace

bool Keys::fits(std::uint64_t key) const {
  return key != FI_KEY_NOTAVAIL && (settings_->key_size > 4 || key >> 32U == 0);
}

std::uint64_t Keys::choose(std::uint64_t requested, std::uint64_t access) const {
  if (demands(*settings_, FI_MR_PROV_KEY)) {
    // Unlike a counter or an address, unlike another process's keys, and using every byte.
    const std::uint64_t scrambled =
        (next_serial() + (static_cast<std::uint64_t>(getpid()) << 16U)) * 0x9e3779b97f4a7c15;
    const std::uint64_t low = (scrambled & 0x3fff'ffffU) | 0x8000'0000U;
    return settings_->key_size == 4 ? low : (scrambled >> 32U | 0x8000'0000U) << 32U | low;
  }
  if ((access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0 && !fits(requested)) {
    breach(*settings_, "mr_key_size", "requested key ", Hex{requested}, " is not a valid key of ",
           settings_->key_size, " bytes");
  }
  return requested;
}

int Keys::export_raw(std::uint64_t key, const struct fi_mr_raw_attr& attributes) const {
  const bool has_room = *attributes.key_size >= settings_->key_size;
  *attributes.key_size = settings_->key_size;
  if (!has_room) {
    return -FI_ETOOSMALL;
  }
  std::ranges::copy(raw_form(key, settings_->key_size), attributes.raw_key);
  return 0;
}

void Keys::map_raw(const struct fi_mr_map_raw& request) {
  if (request.key_size != settings_->key_size) {
    breach(*settings_, "FI_MR_RAW", "fi_mr_map_raw was given ", request.key_size,
           " bytes, but a raw key has ", settings_->key_size);
  }
  std::uint64_t key = 0;
  for (std::size_t i = 0; i < std::min(request.key_size, sizeof key); ++i) {
    key |= std::uint64_t{request.raw_key[i]} << (8 * i);
  }
  if (std::memcmp(raw_form(key, request.key_size).data(), request.raw_key, request.key_size) != 0) {
    breach(*settings_, "FI_MR_RAW", "fi_mr_map_raw was given bytes that fi_mr_raw_attr never gave");
  }
  *request.key = kMappedKeyTag | next_serial();
  mapped_[*request.key] = key;
}

void Keys::unmap(std::uint64_t mapped) {
  if (mapped_.erase(mapped) == 0) {
    breach(*settings_, "FI_MR_RAW", "fi_mr_unmap_key was given ", Hex{mapped},
           ", which is not mapped in this domain");
  }
}

void Keys::check_all_unmapped() const {
  if (!mapped_.empty()) {
    breach(*settings_, "FI_MR_RAW", "the domain is closed before fi_mr_unmap_key was called for ",
           mapped_.size(), " of its mapped keys");
  }
}

std::uint64_t Keys::on_wire(std::uint64_t key) const {
  if (demands(*settings_, FI_MR_RAW)) {
    if (const auto found = mapped_.find(key); found != mapped_.end()) {
      return found->second;
    }
    if (key == FI_KEY_NOTAVAIL) {
      breach(*settings_, "FI_MR_RAW",
             "the key came from fi_mr_key; use fi_mr_raw_attr and fi_mr_map_raw");
    }
    breach(*settings_, "FI_MR_RAW", "key ", Hex{key},
           " is not mapped in this domain by fi_mr_map_raw");
  }
  if (key == FI_KEY_NOTAVAIL && demands(*settings_, FI_MR_ENDPOINT)) {
    breach(*settings_, "FI_MR_ENDPOINT", "the key was taken by fi_mr_key before fi_mr_enable");
  }
  if (!fits(key)) {
    breach(*settings_, "mr_key_size", "key ", Hex{key}, " is not a valid key of ",
           settings_->key_size, " bytes");
  }
  return key;
}

}  // namespace strict
