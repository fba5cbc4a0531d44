#include "contexts.hpp"

#include <algorithm>
#include <span>

#include "memory.hpp"

namespace strict {
namespace {

constexpr std::byte kPattern{0xc7};

}  // namespace

Contexts::Contexts(const Settings& settings) : settings_(&settings) {
  if ((settings.mode & FI_CONTEXT2) != 0) {
    rule_ = "FI_CONTEXT2";
    size_ = sizeof(fi_context2);
  } else if ((settings.mode & FI_CONTEXT) != 0) {
    size_ = sizeof(fi_context);
  }
}

void Contexts::check_free(const void* context) const {
  if (size_ == 0) {
    return;
  }
  const std::uint64_t start = number_of(context);
  if (start < size_ || !is_allocated(context, size_)) {
    breach(*settings_, rule_, "the context is missing: ", Hex{start}, " does not point to ", size_,
           " bytes that the provider may use");
  }
  const auto nearest = claimed_.upper_bound(start - size_);
  if (nearest != claimed_.end() && *nearest == start) {
    breach(*settings_, rule_, "context ", context, " is reused before its completion was read");
  }
  if (nearest != claimed_.end() && *nearest < start + size_) {
    breach(*settings_, rule_, "context ", context, " overlaps context ", Hex{*nearest},
           ", which is in use; each needs ", size_, " bytes");
  }
}

void Contexts::claim(void* context) {
  if (size_ != 0) {
    claimed_.insert(number_of(context));
    std::ranges::fill(std::span(static_cast<std::byte*>(context), size_), kPattern);
  }
}

bool Contexts::verify(const void* context) const {
  const std::span bytes(static_cast<const std::byte*>(context), size_);
  if (std::ranges::all_of(bytes, [](std::byte each) { return each == kPattern; })) {
    return true;
  }
  report(*settings_,
         {rule_, join("context ", context, " was overwritten before its completion was read")});
  return false;
}

void Contexts::release(const void* context) { claimed_.erase(number_of(context)); }

}  // namespace strict
