#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "yonder/error.hpp"

namespace yonder::base {

/// The ports from `first` to `last`. Both are 0 where any port will do.
struct PortRange {
  /// Takes "7472-7487" or "7472".
  static PortRange parse(std::string_view text);

  /// Returns the form that parse() takes.
  [[nodiscard]] std::string text() const;

  std::uint16_t first = 0;
  std::uint16_t last = 0;
};

/// A host, by name or by number, and a port.
struct HostPort {
  /// Takes "HOST:PORT", where an IPv6 address has [brackets].
  static HostPort parse(std::string_view text);
  /// Also takes a host alone, and then gives port 0.
  static HostPort parse_with_optional_port(std::string_view text);

  [[nodiscard]] std::string text() const;

  std::string host;
  std::uint16_t port = 0;
};

/// An IPv4 or IPv6 address with a port. IPv4 addresses that are mapped into IPv6 count as IPv4.
class Address {
 public:
  Address() = default;
  Address(const void* data, std::size_t size);

  /// Returns all addresses that "HOST:PORT" resolves to, IPv4 first.
  static std::vector<Address> resolve(std::string_view text);
  /// These return an address of family AF_UNSPEC if the socket has no such end.
  static Address local_end(int socket);
  static Address remote_end(int socket);

  [[nodiscard]] const sockaddr* data() const;
  [[nodiscard]] socklen_t size() const;
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_wildcard() const;
  /// Whether a socket can be bound to this host.
  [[nodiscard]] bool is_local() const;
  /// Returns the numeric host without brackets, or "" if this is no IP address.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] Address with_port(std::uint16_t port) const;
  /// Returns "HOST:PORT".
  [[nodiscard]] std::string text() const;

 private:
  sockaddr_storage storage_{};
};

/// Returns the address of this host at which others most plausibly reach `listener`, with its port.
/// That is its own, unless it listens on a wildcard. No packet is sent.
Address reachable_address(const Fd& listener);

// All these sockets are non-blocking, send without delay, and stay out of child processes.

Fd listen_on(const Address& address);
/// Returns an empty Fd if no connection is waiting.
Fd accept_from(const Fd& listener);
/// Returns at once. `name` is the address as the user gave it, for errors.
Fd start_connecting(const Address& address, std::string_view name);
/// Returns false while the socket is still connecting, and throws if that has failed.
bool has_connected(const Fd& socket, std::string_view name);
/// Makes the error for an attempt that ended with this errno.
Error connect_error(std::string_view name, int number);

}  // namespace yonder::base
