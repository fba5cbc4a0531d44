#include <sys/resource.h>

#include <future>
#include <iostream>

#include "base/socket.hpp"
#include "guards/scene.hpp"

namespace yonder::mock {
namespace {

constexpr ErrorCode unproven = ErrorCode::authentication_failed;

/// Sets the soft limit on open files for a while.
class FileLimit {
 public:
  explicit FileLimit(rlim_t files) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit wanted{files, before_.rlim_max};
    granted_ = setrlimit(RLIMIT_NOFILE, &wanted) == 0;
  }
  FileLimit(const FileLimit&) = delete;
  FileLimit& operator=(const FileLimit&) = delete;
  ~FileLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

  explicit operator bool() const { return granted_; }

 private:
  rlimit before_{};
  bool granted_ = false;
};

TEST_CASE_METHOD(Scene, "A stranger gets a goodbye and nothing else") {
  Line line = dial();
  SECTION("for another protocol") {
    line.send(std::as_bytes(std::span("GET / HTTP/1.1\r\n\r\n")));
    check_error(line.goodbye(), incompatible, "does not speak Yonder's protocol");
  }
  SECTION("for a hello without the magic") {
    line.send(Frame{Message::hello, Bytes(29)});
    check_error(line.goodbye(), incompatible, "does not speak Yonder's protocol");
  }
  SECTION("for a hello that is cut short") {
    Frame hello = greeting(Message::hello, {});
    hello.body.pop_back();
    line.send(hello);
    check_error(line.goodbye(), incompatible, "cut short");
  }
  SECTION("for announcing a long message") {
    line.send(header(Message::hello, wire::limit::greeting_bytes + 1));
    check_error(line.goodbye(), incompatible, "does not speak Yonder's protocol");
  }
  SECTION("for a later version") {
    line.send(greeting(Message::hello, {.oldest = 900, .newest = 901}));
    check_error(line.goodbye(), incompatible, "upgrade");
  }
  SECTION("for having no token") {
    line.send(greeting(Message::hello, {.has_token = false}));
    check_error(line.goodbye(), unproven, "YONDER_TOKEN");
  }
  SECTION("for a request in place of hello") {
    line.send(list(1));
    check_error(line.goodbye(), incompatible, "does not speak Yonder's protocol");
  }
  SECTION("for a request in place of its proof") {
    line.send(greeting(Message::hello, {}));
    line.expect(Message::challenge);
    line.send(open(1, {{1, "shared"}}));
    check_error(line.goodbye(), incompatible, "does not speak Yonder's protocol");
  }
  check_unharmed();
}

TEST_CASE("Silent connections hold nobody up, and the oldest make room") {
  rlim_t files = 0;
  std::size_t kept = 0;
  SECTION("beyond 512") { files = 4096, kept = 512; }
  SECTION("beyond a quarter of the open-file limit") { files = 1024, kept = 256; }
  const FileLimit limit(files);
  if (!limit) {
    std::cout << "SKIPPED: the hard limit on open files is below " << files << '\n';
    return;
  }
  const Scene scene;
  constexpr std::size_t count = 600;
  std::vector<Line> lines;
  for (std::size_t i = 0; i < count; ++i) {
    Line& line = lines.emplace_back(scene.dial());
    if (i % 3 == 1) {
      line.send(header(Message::hello, 100));
    } else if (i % 3 == 2) {
      line.send(greeting(Message::hello, {}));
      line.expect(Message::challenge);
    }
  }
  scene.check_unharmed();
  for (std::size_t i = 0; i < count - kept; ++i) {
    check_error(lines[i].goodbye(), ErrorCode::limit_exceeded, "handshakes are pending");
  }
}

TEST_CASE("A silent connection is dropped at the deadline") {
  ContextOptions brief = options();
  brief.listen = "127.0.0.1:0";
  brief.timeout = std::chrono::milliseconds(50);
  const Context context(brief);
  check_error(Line::to(context.address()).goodbye(), ErrorCode::timed_out, "handshake");
}

TEST_CASE_METHOD(Scene, "An offer is refused") {
  Mock mock(fabric, dial());
  mock.say_hello();
  SECTION("with the proof of another token") {
    mock.send_offer(offer_terms(fabric.offer()), "a guess");
    check_error(mock.line.goodbye(), unproven, "the tokens differ");
  }
  SECTION("with the proof of another handshake") {
    const Bytes parameters = offer_terms(fabric.offer());
    Frame replayed{Message::offer};
    replayed.writer()
        .put(control::Challenges().prove(token, control::Role::dialer, parameters))
        .raw(parameters);
    mock.line.send(replayed);
    check_error(mock.line.goodbye(), unproven, "the tokens differ");
  }
  SECTION("with an unknown provider") {
    mock.send_offer(offer_terms({.name = "pigeon"}));
    check_error(mock.line.goodbye(), ErrorCode::no_provider, "pigeon");
  }
  SECTION("for a lane of an unknown session") {
    mock.send_offer(offer_terms(fabric.offer(), 1, base::random_secret()));
    check_error(mock.line.goodbye(), incompatible, "unknown lane");
  }
  check_unharmed();
}

TEST_CASE_METHOD(Scene, "A peer that is not ready yet is dropped") {
  Mock mock(fabric, dial());
  mock.say_hello();
  mock.send_offer(offer_terms(fabric.offer()));
  mock.take_welcome();
  SECTION("for a request") {
    mock.line.send(list(1));
    check_error(mock.line.goodbye(), incompatible, "out of turn");
  }
  SECTION("for a flood that would have to wait until it is") {
    mock.line.send(keyless_ready());
    const Bytes megabyte = Frame{Message::pong, Bytes(1U << 20U)}.encoded();
    std::size_t sent = 0;
    while (sent < 128 && mock.line.send(megabyte)) {
      ++sent;
    }
    CHECK(sent < 128);
  }
  check_unharmed();
}

TEST_CASE("Connecting fails unless the listener proves the token") {
  Fabric fabric;
  const base::Fd listener = base::listen_on(base::Address::resolve("127.0.0.1:0").front());
  const Context context(options());
  auto connecting = std::async(std::launch::async, [&] {
    return context.connect(base::Address::local_end(listener.get()).text(), patience);
  });
  Mock mock(fabric, Line::from(listener));
  mock.answer_hello();
  mock.send_welcome(welcome_terms(), "a guess");
  check_error(mock.line.goodbye(), unproven, "the tokens differ");
  check_error(error_of([&] { connecting.get(); }), unproven, "the tokens differ");
}

}  // namespace
}  // namespace yonder::mock
