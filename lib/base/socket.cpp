#include "base/socket.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <fstream>
#include <memory>
#include <system_error>
#include <tuple>

#include "base/error.hpp"
#include "base/fork.hpp"

namespace yonder::base {
namespace {

const sockaddr_in& as_ipv4(const sockaddr_storage& storage) {
  return reinterpret_cast<const sockaddr_in&>(storage);
}

const sockaddr_in6& as_ipv6(const sockaddr_storage& storage) {
  return reinterpret_cast<const sockaddr_in6&>(storage);
}

std::optional<std::uint16_t> parse_port(std::string_view text) {
  text = trimmed(text);
  std::uint16_t number = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  return problem == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                    : std::nullopt;
}

void enable(const Fd& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

Fd open_socket(const Address& address) {
  Fd socket(open_for_this_process(
      [&] { return ::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }));
  if (!socket) {
    throw system_error("open a socket");
  }
  enable(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

template <typename Getter>
Address end_of(int socket, Getter getter) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  getter(socket, reinterpret_cast<sockaddr*>(&storage), &size);
  return {&storage, size};
}

/// Returns the lowest metric among an interface's default routes, or UINT64_MAX if it has none.
std::uint64_t default_route_metric(const std::string& interface, int family) {
  const bool ipv6 = family == AF_INET6;
  std::ifstream table(ipv6 ? "/proc/thread-self/net/ipv6_route" : "/proc/thread-self/net/route");
  std::uint64_t lowest = UINT64_MAX;
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> fields = split(line, ipv6 ? ' ' : '\t');
    // The two tables have the interface, the prefix and the metric in different columns.
    if (fields.size() >= 10 && fields[ipv6 ? 9 : 0] == interface &&
        fields[ipv6 ? 1 : 7].find_first_not_of('0') == std::string::npos) {
      lowest = std::min<std::uint64_t>(
          lowest, std::strtoull(fields[ipv6 ? 5 : 6].c_str(), nullptr, ipv6 ? 16 : 10));
    }
  }
  return lowest;
}

/// Returns a key that sorts the addresses which other hosts most likely reach first.
auto reach_rank(const Address& address, const std::string& interface, int wanted_family) {
  const bool serves_guests =
      std::ranges::any_of(std::array{"docker", "br-", "virbr", "cni", "podman", "lxc", "lxd"},
                          [&](const char* prefix) { return interface.starts_with(prefix); });
  return std::tuple(address.is_loopback(), address.host().starts_with("169.254."),
                    default_route_metric(interface, address.family()) == UINT64_MAX, serves_guests,
                    address.family() != wanted_family,
                    default_route_metric(interface, address.family()));
}

bool takes_ipv4_too(const Fd& ipv6_socket) {
  int only = 1;
  socklen_t size = sizeof only;
  getsockopt(ipv6_socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only, &size);
  return only == 0;
}

}  // namespace

PortRange PortRange::parse(std::string_view text) {
  const std::size_t dash = text.find('-');
  const auto first = parse_port(text.substr(0, dash));
  const auto last = dash == std::string_view::npos ? first : parse_port(text.substr(dash + 1));
  if (!first || !last || *first > *last || (*first == 0 && *last != 0)) {
    fail(ErrorCode::invalid_argument, quote(text),
         " is not a range of ports from 1 to 65535; write it like 7472-7487 or 7472");
  }
  return {*first, *last};
}

std::string PortRange::text() const {
  return first == last ? concat(first) : concat(first, "-", last);
}

HostPort HostPort::parse(std::string_view text) {
  const auto require = [&](bool holds, std::string_view otherwise) {
    if (!holds) {
      fail(ErrorCode::invalid_argument, quote(text), " is not HOST:PORT: ", otherwise);
    }
  };
  require(text.find("://") == std::string_view::npos, "leave the scheme out");
  const std::size_t colon = text.rfind(':');
  require(colon != std::string_view::npos && !text.ends_with(']'), "the port is missing");
  std::string_view host = trimmed(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else {
    require(host.find(':') == std::string_view::npos, "put an IPv6 address in [brackets]");
  }
  require(!host.empty(), "the host is missing");
  require(printable(host) == host && host.find_first_of(" []") == std::string_view::npos,
          "the host has stray characters");
  const auto port = parse_port(text.substr(colon + 1));
  require(port.has_value(), "the port must be a number from 0 to 65535");
  return {std::string(host), port.value_or(0)};
}

HostPort HostPort::parse_with_optional_port(std::string_view text) {
  // Kubernetes gives a pod's IPv6 address without brackets.
  if (in6_addr bare{}; inet_pton(AF_INET6, std::string(text).c_str(), &bare) == 1) {
    return {std::string(text)};
  }
  const bool has_port = text.find(':') != std::string_view::npos && !text.ends_with(']');
  return parse(has_port ? std::string(text) : concat(text, ":0"));
}

std::string HostPort::text() const {
  return host.find(':') == std::string::npos ? concat(host, ":", port)
                                             : concat("[", host, "]:", port);
}

Address::Address(const void* data, std::size_t size) {
  if (data != nullptr) {
    std::memcpy(&storage_, data, std::min(size, sizeof storage_));
  }
  if (family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&as_ipv6(storage_).sin6_addr)) {
    sockaddr_in plain{};
    plain.sin_family = AF_INET;
    plain.sin_port = as_ipv6(storage_).sin6_port;
    std::memcpy(&plain.sin_addr, &as_ipv6(storage_).sin6_addr.s6_addr[12], sizeof plain.sin_addr);
    storage_ = {};
    std::memcpy(&storage_, &plain, sizeof plain);
  }
}

std::vector<Address> Address::resolve(std::string_view text) {
  const auto [host, port] = HostPort::parse(text);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* list = nullptr;
  if (const int result = getaddrinfo(host.c_str(), concat(port).c_str(), &hints, &list);
      result != 0) {
    if (result == EAI_SYSTEM) {
      throw system_error("look up " + quote(host));
    }
    fail(ErrorCode::unreachable, "cannot look up ", quote(host), ": ", gai_strerror(result));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    addresses.emplace_back(entry->ai_addr, entry->ai_addrlen);
  }
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const Address& address) { return address.family() == AF_INET; });
  return addresses;
}

Address Address::local_end(int socket) { return end_of(socket, getsockname); }

Address Address::remote_end(int socket) { return end_of(socket, getpeername); }

const sockaddr* Address::data() const { return reinterpret_cast<const sockaddr*>(&storage_); }

socklen_t Address::size() const {
  return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

bool Address::is_loopback() const { return host().starts_with("127.") || host() == "::1"; }

bool Address::is_wildcard() const { return host() == "0.0.0.0" || host() == "::"; }

bool Address::is_local() const {
  const Fd probe(socket(family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return probe && bind(probe.get(), with_port(0).data(), size()) == 0;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(data(), size(), name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

std::uint16_t Address::port() const {
  return ntohs(family() == AF_INET6 ? as_ipv6(storage_).sin6_port : as_ipv4(storage_).sin_port);
}

Address Address::with_port(std::uint16_t port) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address changed = *this;
  reinterpret_cast<sockaddr_in&>(changed.storage_).sin_port = htons(port);
  return changed;
}

std::string Address::text() const { return HostPort{host(), port()}.text(); }

Address reachable_address(const Fd& listener) {
  const Address bound = Address::local_end(listener.get());
  if (!bound.is_wildcard()) {
    return bound;
  }
  Address best = Address::resolve(bound.family() == AF_INET ? "127.0.0.1:0" : "[::1]:0").front();
  std::optional<decltype(reach_rank(best, "", 0))> best_rank;
  ifaddrs* list = nullptr;
  getifaddrs(&list);
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((entry->ifa_flags & IFF_RUNNING) == 0 ||
        (family != bound.family() && (family != AF_INET || !takes_ipv4_too(listener)))) {
      continue;
    }
    const Address address(entry->ifa_addr,
                          family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    const auto rank = reach_rank(address, entry->ifa_name, bound.family());
    // An IPv6 address with a scope means nothing on another host.
    if (address.host().find('%') == std::string::npos && (!best_rank || rank < *best_rank)) {
      best = address;
      best_rank = rank;
    }
  }
  return best.with_port(bound.port());
}

Fd listen_on(const Address& address) {
  Fd socket = open_socket(address);
  enable(socket, SOL_SOCKET, SO_REUSEADDR);
  if (bind(socket.get(), address.data(), address.size()) == 0 &&
      listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  const int number = errno;
  const std::string action = "listen on " + address.text();
  if (number == EADDRINUSE) {
    fail(ErrorCode::address_in_use, "cannot ", action,
         ": the port is in use; choose another, or 0 for a free one");
  }
  if (number == EADDRNOTAVAIL) {
    fail(ErrorCode::invalid_argument, "cannot ", action, ": this machine has no such address");
  }
  throw system_error(action, number);
}

Fd accept_from(const Fd& listener) {
  Fd socket(open_for_this_process(
      [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); }));
  if (socket) {
    enable(socket, IPPROTO_TCP, TCP_NODELAY);
  } else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
    throw system_error("accept a connection");
  }
  return socket;
}

Fd start_connecting(const Address& address, std::string_view name) {
  Fd socket = open_socket(address);
  if (connect(socket.get(), address.data(), address.size()) != 0 && errno != EINPROGRESS) {
    throw connect_error(name, errno);
  }
  return socket;
}

bool has_connected(const Fd& socket, std::string_view name) {
  int number = 0;
  socklen_t size = sizeof number;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &number, &size);
  if (number != 0) {
    throw connect_error(name, number);
  }
  return Address::remote_end(socket.get()).family() != AF_UNSPEC;
}

Error connect_error(std::string_view name, int number) {
  if (number == ECONNREFUSED) {
    return error(ErrorCode::connection_refused, "connection to ", name,
                 " refused: nothing listens there; check that the owner runs, and its address");
  }
  return error(number == ETIMEDOUT ? ErrorCode::timed_out : ErrorCode::unreachable,
               "cannot connect to ", name, ": ", std::generic_category().message(number));
}

}  // namespace yonder::base
