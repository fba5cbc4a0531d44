#include "control/proof.hpp"

#include <sodium.h>

namespace yonder::control {

Challenges::Proof Challenges::prove(const std::string& token, Role author,
                                    base::ByteView message) const {
  base::Bytes signed_bytes;
  base::Writer(signed_bytes).put(author).put(dialer).put(acceptor).raw(message);
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(token.c_str()),
                              token.size());
  crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(signed_bytes.data()),
                                signed_bytes.size());
  Proof proof;
  static_assert(sizeof proof == crypto_auth_hmacsha256_BYTES);
  crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(proof.data()));
  return proof;
}

bool Challenges::verify(const std::string& token, Role author, base::ByteView message,
                        const Proof& proof) const {
  return sodium_memcmp(prove(token, author, message).data(), proof.data(), proof.size()) == 0;
}

std::string Challenges::control_page_name(Role author, const base::Address& own_end,
                                          const base::Address& other_end) const {
  // The word "beacon" in both strings is fixed by the wire protocol.
  const std::string ends = base::concat(own_end.text(), " ", other_end.text());
  const Proof digest = prove("beacon", author, std::as_bytes(std::span(ends)));
  std::array<char, 2 * sizeof digest + 1> hex{};
  sodium_bin2hex(hex.data(), hex.size(), reinterpret_cast<const unsigned char*>(digest.data()),
                 digest.size());
  return base::concat("yonder-beacon-", hex.data());
}

}  // namespace yonder::control
