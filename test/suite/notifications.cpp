#include <poll.h>

#include <array>
#include <mutex>
#include <random>
#include <set>

#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;

/// Two contexts in this process. The owner's inbox holds `limit` notifications.
struct Post {
  explicit Post(std::uint32_t limit = ContextOptions().notification_limit)
      : owner(with_limit(limit)), peer(sender.connect(owner.address())) {}

  static ContextOptions with_limit(std::uint32_t limit) {
    ContextOptions options = listening();
    options.notification_limit = limit;
    return options;
  }

  [[nodiscard]] std::string next() const {
    const std::optional<Notification> notification = owner.receive(hang_timeout());
    return notification ? notification->message : "nothing came";
  }

  Context owner;
  Context sender{connecting()};
  Peer peer;
};

bool is_readable(int fd, Duration wait = {}) {
  pollfd wanted{fd, POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(wait / milliseconds(1))) == 1;
}

TEST_CASE("A notification arrives whole, and can be answered", "[core][notifications]") {
  const Post post;
  CHECK_FALSE(post.owner.receive({}));
  for (const std::string& message :
       {std::string(), std::string("a\0\xff", 3), std::string(4097, 'x'), std::string(kMiB, 'y')}) {
    post.peer.notify(message).wait();
    const std::optional<Notification> notification = post.owner.receive({});
    REQUIRE(notification);
    CHECK(notification->message == message);
    notification->sender.notify("thanks").wait();
    CHECK(post.sender.receive({}).value().message == "thanks");
  }
  CHECK(outcome_of(post.peer.notify(std::string(kMiB + 1, 'x'))) == ErrorCode::limit_exceeded);
  CHECK_FALSE(post.owner.receive(milliseconds(1)));
}

TEST_CASE("A notification keeps its connection open", "[notifications]") {
  const Context owner(listening());
  const Context sender(connecting());
  for (std::uint64_t round = 0; round < scaled(20, 3); ++round) {
    const Transfer sent = sender.connect(owner.address()).notify("hello");
    REQUIRE(outcome_of(sent).succeeded());
    CHECK(owner.receive(hang_timeout()).value().message == "hello");
  }
}

TEST_CASE("A transfer that fails notifies nobody", "[notifications][errors]") {
  const Post post;
  Bytes bytes(100);
  Region region = post.owner.expose("data", bytes, Access::read);
  const RemoteRegion remote = post.peer.open("data");
  Bytes local(100);
  CHECK(outcome_of(remote.read(1, local, {.notify = "range"})) == ErrorCode::out_of_range);
  CHECK(outcome_of(remote.write(0, local, {.notify = "right"})) == ErrorCode::access_denied);
  remote.read(0, Span(), {.notify = "empty"}).wait();
  region.close();
  CHECK(outcome_of(remote.read(0, local, {.notify = "closed"})) == ErrorCode::region_closed);
  CHECK(post.next() == "empty");
  CHECK_FALSE(post.owner.receive({}));
}

TEST_CASE("A full inbox holds senders back, and drops and reorders nothing", "[notifications]") {
  const Post post(4);
  Bytes bytes(100);
  const Region region = post.owner.expose("data", bytes, Access::read);
  std::vector<Transfer> sent(300);
  for (int i = 0; i < 300; ++i) sent[i] = post.peer.notify(std::to_string(i));
  sent[3].wait();
  CHECK(sent[4].wait_for(milliseconds(20)) == Status::pending);

  // Meanwhile data moves, and giving up on a notification costs nothing but that one.
  Bytes local(100);
  CHECK_NOTHROW(post.peer.open("data").read(0, local).wait());
  sent[4].cancel();
  CHECK(outcome_of(sent[4]) == ErrorCode::cancelled);
  CHECK(outcome_of(post.peer.notify("late", {.timeout = milliseconds(5)})) == ErrorCode::timed_out);

  for (int i = 0; i < 300; ++i) {
    if (i == 4) continue;
    REQUIRE(post.next() == std::to_string(i));
    sent[i].wait();
  }
  CHECK_FALSE(post.owner.receive({}));
}

TEST_CASE("Long notifications fill an inbox by their bytes, and arrive in order",
          "[notifications]") {
  // This many places hold 2 MiB. More is sent than a control channel may have waiting.
  const Post post(128);
  const auto message = [](std::size_t number) { return std::string(kMiB, char('0' + number)); };
  std::vector<Transfer> sent(scaled(70, 5));
  for (std::size_t i = 0; i < sent.size(); ++i) sent[i] = post.peer.notify(message(i));
  sent[1].wait();
  CHECK(sent[2].wait_for(milliseconds(50)) == Status::pending);
  for (std::size_t i = 0; i < sent.size(); ++i) {
    REQUIRE((post.next() == message(i)));
    sent[i].wait();
  }
}

TEST_CASE("A notification that nobody waits for is logged if it fails, with its cause",
          "[notifications]") {
  std::mutex mutex;
  std::string log;
  ContextOptions options = connecting();
  options.log_level = LogLevel::warn;
  options.log = [&](LogLevel /*level*/, std::string_view line) {
    const std::lock_guard lock(mutex);
    log.append(line).append("\n");
  };
  const auto has_logged = [&](std::string_view part) {
    const std::lock_guard lock(mutex);
    return log.find(part) != std::string::npos;
  };
  const Context owner(Post::with_limit(1));
  const Context sender(options);
  const Peer peer = sender.connect(owner.address());
  peer.notify("fits").wait();
  CHECK_FALSE(has_logged("notification"));
  peer.notify(std::string(kMiB + 1, 'x')).detach();
  CHECK(has_logged("at most 1048576 bytes, not 1048577"));

  // The answer to the list follows the refusal, so the sender then knows that the inbox is full.
  const Transfer waiting = peer.notify("waits");
  for (int round = 0; round < 2; ++round) (void)peer.list();
  const Transfer late = peer.notify("too late", {.timeout = milliseconds(20)});
  REQUIRE(outcome_of(late) == ErrorCode::timed_out);
  CHECK(std::string(late.error()->what()).find("queue of notifications is full") !=
        std::string::npos);
  CHECK(has_logged("a notification of 8 bytes to " + peer.address() + " failed"));
  CHECK(has_logged("queue of notifications is full"));
}

TEST_CASE("Notifications outlast their sender, and waiting ones fail with the connection",
          "[notifications]") {
  const Post post(1);
  post.peer.notify("first").wait();
  const Transfer waiting = post.peer.notify("second");
  post.peer.disconnect();
  CHECK(outcome_of(waiting) == ErrorCode::disconnected);
  CHECK(post.owner.accept().wait_for_disconnect(hang_timeout()));
  CHECK(post.next() == "first");
  CHECK_FALSE(post.owner.receive({}));
}

TEST_CASE("A callback receives them in order, and may call Yonder or throw", "[notifications]") {
  const Post post(2);
  post.peer.notify("0").wait();
  post.owner.on_notification([](const Notification& notification) {
    notification.sender.notify("echo " + notification.message).wait();
    throw std::runtime_error("ignored");
  });
  for (int i = 1; i < 20; ++i) post.peer.notify(std::to_string(i)).detach();
  for (int i = 0; i < 20; ++i) {
    CHECK(post.sender.receive(hang_timeout()).value().message == "echo " + std::to_string(i));
  }
  CHECK(OUTCOME(post.owner.on_notification([](const Notification&) {})) ==
        ErrorCode::invalid_argument);
}

TEST_CASE("A prefix takes its notifications past a full inbox", "[notifications]") {
  const Post post(1);
  post.sender.connect(post.owner.address()).notify("lib").wait();
  const auto echo = [](const Notification& notification) {
    notification.sender.notify("echo " + notification.message).wait();
  };
  post.owner.on_notification("lib:", echo);
  for (const char* overlapping : {"lib", "lib:", "lib:more"}) {
    CHECK(OUTCOME(post.owner.on_notification(overlapping, echo)) == ErrorCode::already_exists);
  }
  for (int i = 0; i < 20; ++i) post.peer.notify("lib:" + std::to_string(i)).detach();
  for (int i = 0; i < 20; ++i) {
    CHECK(post.sender.receive(hang_timeout()).value().message == "echo lib:" + std::to_string(i));
  }
  CHECK(post.next() == "lib");
  CHECK_FALSE(post.owner.receive({}));
}

TEST_CASE("One descriptor reports notifications and ended transfers", "[notifications]") {
  const Post post;
  const int events = post.sender.event_fd();
  CHECK_FALSE(is_readable(events));
  post.owner.accept().notify("hello").wait();
  CHECK(is_readable(events));
  CHECK(post.sender.receive({}));
  CHECK_FALSE(is_readable(events));

  Bytes bytes(2 * kMiB);
  const Region region = post.owner.expose("data", bytes, Access::read);
  const RemoteRegion remote = post.peer.open("data");
  Bytes local(bytes.size());
  const std::array transfers{remote.read(0, local), remote.write(0, local), post.peer.notify("")};
  for (std::size_t i = 0; i < transfers.size(); ++i) transfers[i].report_end(i);
  CHECK(OUTCOME(transfers[0].report_end(9)) == ErrorCode::invalid_argument);
  std::set<std::uint64_t> ended;
  while (ended.size() < transfers.size()) {
    REQUIRE(is_readable(events, hang_timeout()));
    const std::uint64_t tag = post.sender.take_ended().value();
    CHECK(ended.insert(tag).second);
    CHECK(transfers.at(tag).status() == (tag == 1 ? Status::failed : Status::done));
  }
  CHECK_FALSE(is_readable(events));
  CHECK_FALSE(post.sender.take_ended());
}

struct Try {
  Pattern pattern;
  std::uint64_t size = 0;
  bool write = false;
};

/// The owner's side. After a write it looks at once whether the data is there. After a read it
/// overwrites the data at once, which a reader that is not finished would notice.
std::string answer_tries(ChildState& state, std::uint64_t tries) {
  const Block& block = state.blocks.at("data");
  std::string verdict = kSame;
  for (std::uint64_t i = 0; i < tries; ++i) {
    const Notification notification = state.context->receive(hang_timeout()).value();
    Try asked;
    notification.message.copy(reinterpret_cast<char*>(&asked), sizeof asked);
    const Span data = block.subspan(0, asked.size);
    if (!asked.write) {
      fill(data, asked.pattern.from(1));
    } else if (verdict == kSame) {
      verdict = compare(data, asked.pattern);
    }
    notification.sender.notify("").detach();
  }
  return verdict;
}

TEST_CASE("A notification never arrives before its data", "[notifications][tries]") {
  const std::string wanted = variable("YONDER_TEST_TRIES");
  const std::uint64_t tries = wanted.empty() ? scaled(200, 10) : std::stoull(wanted);
  each_pairing([&](Memory remote_memory, Memory local_memory) {
    ContextOptions options = listening();
    options.lanes = 2;
    const Link link(options, options);
    const RemoteRegion remote = link.share("data", {remote_memory, 3 * kMiB});
    const Block local(link.context, {local_memory, remote.size()});
    link.owner.process().start(
        [](ChildState& state, std::uint64_t count) { return answer_tries(state, count); },
        tries / 2 * 2);

    std::mt19937_64 random(next_seed());
    const auto attempt = [&](const Try& asked) {
      const TransferOptions noted{
          .notify = std::string(reinterpret_cast<const char*>(&asked), sizeof asked)};
      // Sometimes as interleaved pieces, which are packed.
      const std::uint64_t piece = random() % 2 == 0 ? asked.size : asked.size / 64;
      const std::uint64_t count = asked.size / piece;
      Batch batch;
      batch.add(remote, local.span(),
                Strided{{0, 0, piece}, (count + 1) / 2, 2 * piece, 2 * piece});
      batch.add(remote, local.span(),
                Strided{{piece, piece, piece}, count / 2, 2 * piece, 2 * piece});
      (asked.write ? link.peer.write(batch, noted) : link.peer.read(batch, noted)).wait();
      return link.context.receive(hang_timeout()).has_value();
    };
    std::string verdict = kSame;
    for (std::uint64_t i = 0; i < tries / 2; ++i) {
      Try asked{Pattern::fresh(), i % 50 == 0 ? remote.size() : 64 * (1 + random() % 512), true};
      const Span data = local.subspan(0, asked.size);
      fill(data, asked.pattern);
      REQUIRE(attempt(asked));
      fill(data, Pattern::fresh());
      asked.write = false;
      REQUIRE(attempt(asked));
      if (verdict == kSame) verdict = compare(data, asked.pattern);
    }
    CHECK(verdict == kSame);
    CHECK(link.owner.process().finish<std::string>() == kSame);
  });
}

}  // namespace
}  // namespace yonder::test
