#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <array>
#include <bit>

namespace yonder::base {

/// Makes a non-temporal store, which other threads may not see until finish_stores_past_cache().
template <typename Value>
void store_past_cache(Value& to, const Value value) {
#ifdef __SSE2__
  using Word = long long;
  auto* next = reinterpret_cast<Word*>(&to);
  for (const Word word : std::bit_cast<std::array<Word, sizeof(Value) / sizeof(Word)>>(value)) {
    _mm_stream_si64(next++, word);  // NOLINT(*-simd-intrinsics)
  }
#else
  to = value;
#endif
}

inline void finish_stores_past_cache() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace yonder::base
