// Listening, connecting, trust, and the errors on the way.
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>
#include <mutex>

#include "support/loopback.hpp"
#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

ContextOptions listening_on(const std::string& address) {
  ContextOptions options = connecting();
  options.listen = address;
  return options;
}

ContextOptions with_token(ContextOptions options, const std::string& token) {
  options.token = token;
  return options;
}

std::string port_of(const std::string& address) { return address.substr(address.rfind(':') + 1); }

/// Connects, reads a region, and compares.
std::string try_out(const Context& context, const Partner& owner, const std::string& address) {
  const BlockSpec owned{Memory::host(), 5001};
  const Descriptor descriptor = owner.expose("", owned);
  return read_and_compare(context, context.connect(address).open(descriptor), owned.contents);
}

std::string try_out(const Context& context) {
  const Partner owner;
  return try_out(context, owner, owner.address());
}

TEST_CASE("Both ends see a connection begin and end", "[connections]") {
  const Context context(listening());
  CHECK(port_of(context.address()) != "0");
  CHECK(Context(connecting()).address().empty());
  CHECK(OUTCOME(context.accept(std::chrono::milliseconds(10))) == ErrorCode::timed_out);

  const Partner visitor(connecting());
  const std::string provider = visitor.connect(context.address());
  const Peer peer = context.accept();
  CHECK(peer.provider() == provider);
  CHECK(peer.connected());
  CHECK_FALSE(peer.wait_for_disconnect(std::chrono::milliseconds(10)));

  visitor.process().run([](ChildState& state) { state.peer = Peer(); });
  CHECK(peer.wait_for_disconnect(hang_timeout()));
  CHECK_FALSE(peer.connected());
}

TEST_CASE("After a disconnect, calls fail and connecting again works", "[core][connections]") {
  const Link link;
  CHECK(link.peer.address() == link.owner.address());
  const RemoteRegion remote = link.share("data", {Memory::host(), 10});
  link.peer.disconnect();
  Bytes local(10);
  CHECK_FALSE(link.peer.connected());
  CHECK(outcome_of(remote.read(0, local)) == ErrorCode::disconnected);
  CHECK(OUTCOME(link.peer.open("data")) == ErrorCode::disconnected);
  CHECK(try_out(link.context, link.owner, link.owner.address()) == kSame);
}

TEST_CASE("A port where nothing listens refuses the connection", "[connections][errors]") {
  const LoopbackSocket unheard;
  const Context context(connecting());
  const Outcome outcome = OUTCOME(context.connect(unheard.address()));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::connection_refused);
  CHECK(outcome.mentions(unheard.address()));
  CHECK(try_out(context) == kSame);
}

TEST_CASE("A port in use is named", "[connections][errors]") {
  ContextOptions options = listening();
  // Its lingering connection keeps the port from other processes, but not from a restarted owner.
  const Context visitor(connecting());
  Peer visit;
  {
    const Partner holder;
    visit = visitor.connect(holder.address());
    options.listen = holder.address();
    const Outcome outcome = OUTCOME(Context(options));
    CAPTURE(outcome);
    CHECK(outcome == ErrorCode::address_in_use);
    CHECK(outcome.mentions(holder.address()));
  }
  CHECK(Context(options).address() == options.listen);
}

TEST_CASE("Text that is no address is refused", "[connections][errors]") {
  const LoopbackSocket held;
  const std::string port = std::to_string(held.port());
  const Context context(connecting());
  CHECK(OUTCOME(context.connect("")) == ErrorCode::invalid_argument);
  for (const std::string& text : std::vector<std::string>{
           "127.0.0.1", "127.0.0.1:", "127.0.0.1:" + port + "x", "127.0.0.1:-" + port,
           "127.0.0.1:" + std::to_string(held.port() + 65'536), "[::1", "[::1]"}) {
    CAPTURE(text);
    CHECK(OUTCOME(context.connect(text)) == ErrorCode::invalid_argument);
    CHECK(OUTCOME(Context(listening_on(text))) == ErrorCode::invalid_argument);
  }
  CHECK(try_out(context) == kSame);
}

TEST_CASE("Listening beyond loopback needs a token or consent", "[connections][errors]") {
  // With the port held, an attempt to bind would fail in another way, and could expose nothing.
  const LoopbackSocket held;
  held.listen();
  const Outcome outcome = OUTCOME(Context(listening_on("0.0.0.0:" + std::to_string(held.port()))));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::authentication_failed);
  CHECK(outcome.mentions("YONDER_TOKEN"));
}

TEST_CASE("Only the right token gets in", "[connections][errors]") {
  const std::string secret = "correct horse battery staple";
  const Partner owner(with_token(listening(), secret));
  for (const std::string& token : {std::string(), secret + "!", secret.substr(1)}) {
    const Outcome outcome =
        OUTCOME(Context(with_token(connecting(), token)).connect(owner.address()));
    CAPTURE(token, outcome);
    CHECK(outcome == ErrorCode::authentication_failed);
    CHECK_FALSE(outcome.mentions("horse"));
  }
  const Outcome accepted = OUTCOME(owner.process().run(
      [](ChildState& state) { (void)state.context->accept(std::chrono::milliseconds(10)); }));
  CHECK(accepted == ErrorCode::timed_out);
  CHECK(try_out(Context(with_token(connecting(), secret)), owner, owner.address()) == kSame);
}

TEST_CASE("An owner that cannot prove the token is refused", "[connections][errors]") {
  const Partner owner;
  const Context context(with_token(connecting(), "correct horse battery staple"));
  CHECK(OUTCOME(context.connect(owner.address())) == ErrorCode::authentication_failed);
}

TEST_CASE("A server that is not Yonder is recognised", "[connections][errors]") {
  const LoopbackSocket server;
  server.listen();
  [[maybe_unused]] const auto serving = std::async(std::launch::async, [&] {
    server.answer("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
  });
  const Context context(connecting());
  CHECK(OUTCOME(context.connect(server.address())) == ErrorCode::incompatible_peer);
  CHECK(try_out(context) == kSame);
}

TEST_CASE("A server that says nothing runs out of time", "[connections][errors]") {
  const LoopbackSocket server;
  server.listen();
  const Context context(connecting());
  CHECK(OUTCOME(context.connect(server.address(), std::chrono::milliseconds(100))) ==
        ErrorCode::timed_out);
  CHECK(try_out(context) == kSame);
}

TEST_CASE("A host is reached by name", "[connections]") {
  if (!listening().listen.starts_with("127.0.0.1:")) return skip("this run is not on loopback");
  const Partner owner;
  CHECK(try_out(Context(connecting()), owner, "localhost:" + port_of(owner.address())) == kSame);
}

TEST_CASE("IPv6 loopback works", "[connections]") {
  if (listening().insecure) return skip("this run is not on loopback");
  if (!has_ipv6_loopback()) return skip("this machine has no IPv6 loopback address");
  const Partner owner(listening_on("[::1]:0"));
  CHECK(owner.address().starts_with("[::1]:"));
  CHECK(try_out(Context(connecting()), owner, owner.address()) == kSame);
}

TEST_CASE("A health probe at the listening port logs nothing", "[connections][own-providers]") {
  std::mutex mutex;
  std::vector<std::string> lines;
  const auto logged = [&] {
    const std::lock_guard lock(mutex);
    return lines;
  };
  ContextOptions options = with_token(listening_on("127.0.0.1:0"), "secret");
  options.log_level = LogLevel::info;
  options.log = [&](LogLevel, std::string_view line) {
    const std::lock_guard lock(mutex);
    lines.emplace_back(line);
  };
  const Context owner(options);
  const std::size_t at_start = logged().size();
  // The kubelet's probes close with a reset, and others in good order.
  for (const int resets : {0, 1}) {
    const int probe = dial("127.0.0.1", std::stoi(port_of(owner.address())));
    REQUIRE(probe >= 0);
    const linger abortive{resets, 0};
    setsockopt(probe, SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
    close(probe);
  }
  // A visitor that does get logged shows that the probes have been dealt with.
  CHECK(OUTCOME(Context(connecting()).connect(owner.address())) ==
        ErrorCode::authentication_failed);
  REQUIRE(eventually([&] {
    return logged().size() > at_start && logged().back().find("token") != std::string::npos;
  }));
  CAPTURE(logged());
  CHECK(logged().size() == at_start + 1);
}

TEST_CASE("FI_PROVIDER may have blanks", "[connections][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  for (const std::string spelling : {"verbs, tcp", " tcp ", "verbs ,\ttcp,"}) {
    CAPTURE(spelling);
    const Partner owner(child_on(spelling), listening_on("127.0.0.1:0"));
    CHECK(Partner(child_on(spelling), connecting()).connect(owner.address()) == "tcp");
  }
}

/// Returns the address of a context that the child makes and drops.
std::string address_in(Child& child, ContextOptions options) {
  options.insecure = true;
  return child.run(
      [](ChildState&, const ContextOptions& chosen) { return Context(chosen).address(); }, options);
}

TEST_CASE("A wildcard listener gives an address that other hosts reach",
          "[connections][own-providers]") {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  auto first = child_on("tcp");
  auto second = child_on("tcp");
  if (const std::string why_not = lay_rails(*first, *second); !why_not.empty())
    return skip(why_not);
  const ContextOptions anywhere = with_token(listening_on("0.0.0.0:7471"), "secret");

  SECTION("no route, and a bridge for containers") {
    configure_network(*first,
                      "link set rail0 down\nlink set rail0 name docker0\nlink set docker0 up");
    REQUIRE(eventually([&] {
      return first->run(
          [](ChildState&) { return dial("192.0.2.2", 7471) < 0 && errno == ECONNREFUSED; });
    }));
    CHECK(address_in(*first, anywhere) == "192.0.2.5:7471");
  }
  SECTION("only loopback") {
    cut_rails(*first);
    CHECK(address_in(*first, anywhere) == "127.0.0.1:7471");
  }
  SECTION("IPv6") {
    if (!has_ipv6_loopback()) return skip("this machine has no IPv6 loopback address");
    // The rails have only link-local IPv6 addresses so far.
    CHECK(address_in(*first, listening_on("[::]:7471")) == "192.0.2.1:7471");
    configure_network(*first, "address add 2001:db8::1/64 dev rail1 nodad");
    CHECK(address_in(*first, listening_on("[::]:7471")) == "[2001:db8::1]:7471");
  }
  SECTION("the default route with the lowest metric") {
    configure_network(
        *first,
        "route add default via 192.0.2.2 metric 20\nroute add default via 192.0.2.6 metric 9");
    const Partner owner(std::move(first), anywhere);
    CHECK(owner.address() == "192.0.2.5:7471");
    const BlockSpec owned{Memory::host(), 5001};
    owner.expose("data", owned);
    const Partner reader(std::move(second), with_token(connecting(), "secret"));
    reader.connect(owner.address());
    CHECK_NOTHROW(reader.read("data", Memory::host(), owned.contents));
  }
}

TEST_CASE("Listening on a name takes the address that this host has",
          "[connections][own-providers]") {
  if (!has_ipv6_loopback()) return skip("this machine has no IPv6 loopback address");
  const auto child = child_on("tcp");
  if (const std::string why_not = isolate(*child); !why_not.empty()) return skip(why_not);
  replace_file(*child, "/etc/hosts", "192.0.2.9 both.test foreign.test\n::1 both.test\n");
  CHECK(address_in(*child, listening_on("both.test:7471")) == "[::1]:7471");
  const Outcome foreign = OUTCOME(address_in(*child, listening_on("foreign.test:7471")));
  CAPTURE(foreign);
  CHECK(foreign.mentions("no such address"));
}

TEST_CASE("Connecting to a name soon uses the address that answers",
          "[connections][own-providers]") {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  // The resolver decides which comes first, so each takes its turn.
  for (const bool first_answers : {false, true}) {
    CAPTURE(first_answers);
    auto first = child_on("tcp");
    auto second = child_on("tcp");
    if (const std::string why_not = lay_rails(*first, *second); !why_not.empty())
      return skip(why_not);
    replace_file(*second, "/etc/hosts", "192.0.2.1 owner.test\n192.0.2.5 owner.test\n");
    configure_network(*second, std::string("neighbour replace ") +
                                   (first_answers ? "192.0.2.5 dev rail1" : "192.0.2.1 dev rail0") +
                                   " lladdr 02:00:00:00:00:01 nud permanent");
    const Partner owner(std::move(first), with_token(listening_on("0.0.0.0:7471"), "secret"));
    ContextOptions hasty = with_token(connecting(), "secret");
    hasty.timeout = std::chrono::seconds(12);
    const Partner reader(std::move(second), hasty);
    const auto start = std::chrono::steady_clock::now();
    CHECK(OUTCOME(reader.connect("owner.test:7471")).succeeded());
    CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(5));
  }
}

struct Visit {
  const char* name;
  int connections;
  std::string opening;
  bool adds_noise = false;
  bool stays = true;
};

std::vector<Visit> visits() {
  using std::string;
  const string tcp_request = string("\3\0\0\20", 4) + string(28 + 16, '\1');
  const string sockets_request = string("\0\0\0\0\35\60\0\20\2\0", 10) + string(54 + 16, '\0');
  const string sockets_greeting = string("\2\14") + string(21, '\0') + "\110" + string(48, '\0');
  return {{"probes", 300, "", false, false},
          {"garbage", 300, "", true, false},
          {"garbage after zeros", 50, string(8, '\0'), true, true},
          {"a line end", 1, "\r\n"},
          {"an open HTTP request", 1,
           "GET /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: */*\r\n\r\n"},
          {"a tcp request without its data", 1, tcp_request.substr(0, 32)},
          {"a tcp request with the wrong secret", 1, tcp_request},
          {"a sockets request without its data", 1, sockets_request.substr(0, 64)},
          {"a sockets request with the wrong secret", 1, sockets_request},
          {"half a sockets greeting", 1, sockets_greeting.substr(0, 30)},
          {"silence", 1100, ""}};
}

/// Makes that visit to each port of the child's network but 7471, and returns how many there are.
std::size_t visit_data_ports(Child& stranger, std::size_t which) {
  return stranger.run(
      [](ChildState&, std::size_t index) {
        rlimit files{};
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
        const Visit visit = visits().at(index);
        std::vector<int> ports = listening_ports();
        std::erase(ports, 7471);
        for (const int port : ports) {
          for (int count = 0; count < visit.connections; ++count) {
            const int connection = dial("127.0.0.1", port);
            // The port of a connection that has just been dropped may close meanwhile.
            if (connection < 0 && (errno == ECONNREFUSED || errno == ECONNRESET)) break;
            if (connection < 0) throw std::runtime_error("a data port takes no more connections");
            const Bytes noise =
                Pattern::fresh().bytes(visit.adds_noise ? 1 + count * count % 3000 : 0);
            const std::string bytes =
                visit.opening +
                std::string(reinterpret_cast<const char*>(noise.data()), noise.size());
            send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
            if (!visit.stays) close(connection);
          }
        }
        return ports.size();
      },
      which);
}

TEST_CASE("Strangers at a data port do no harm", "[connections][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
#ifdef __SANITIZE_THREAD__
  return skip("libfabric's imports are not redirected under ThreadSanitizer");
#endif
  for (const std::string provider : {"tcp", "tcp;ofi_rxm", "sockets"}) {
    DYNAMIC_SECTION(provider) {
      if (!libfabric_offers({{"FI_PROVIDER", provider}}))
        return skip("libfabric does not offer " + provider + " here");
      auto first = child_on(provider);
      auto second = child_on(provider);
      Child stranger;
      if (const std::string why_not = isolate(*first); !why_not.empty()) return skip(why_not);
      join_network(*second, *first);
      join_network(stranger, *first);
      const Partner owner(std::move(first), listening_on("127.0.0.1:7471"));
      const Partner reader(std::move(second), connecting());
      const BlockSpec owned{Memory::host(), 100'000};
      owner.expose("data", owned);
      reader.connect(owner.address());
      const auto descriptors = [&] {
        return owner.process().run([](ChildState&) { return Usage::now().descriptors; });
      };
      const std::int64_t at_start = descriptors();

      for (std::size_t which = 0; which < visits().size(); ++which) {
        CAPTURE(visits()[which].name);
        REQUIRE(visit_data_ports(stranger, which) > 0);
        REQUIRE_NOTHROW(reader.read("data", Memory::host(), owned.contents));
        REQUIRE_NOTHROW(reader.connect(owner.address()));
        REQUIRE_NOTHROW(reader.read("data", Memory::host(), owned.contents));
        REQUIRE(eventually([&] { return descriptors() < at_start + 20; }));
      }
    }
  }
}

}  // namespace
}  // namespace yonder::test
