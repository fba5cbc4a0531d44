#include "support/stream.hpp"

#include <cstring>
#include <sstream>

#include "support/usage.hpp"

namespace yonder::test {
namespace {

using std::chrono::microseconds;

enum Role : std::uint8_t { kOriginal, kReplacement, kBackground, kPoison };

Pattern pattern_of(const Flow& flow, Role role) { return {flow.seed * 4 + role, 0}; }

Layout layout_of(const Flow& flow) {
  std::mt19937_64 random(flow.seed);
  if (flow.batch) return random_layout(random, 160, flow.size / 16 + 1);
  const Piece piece{random() % 64, random() % 64, flow.size};
  return {{piece}, piece.remote_offset + flow.size + 1, piece.local_offset + flow.size + 1};
}

/// The local memory after reading a region that holds that pattern.
Bytes gathered(const Flow& flow, const Layout& layout, Role role) {
  Bytes local = pattern_of(flow, kBackground).bytes(layout.local_size);
  for (const Piece& piece : layout.pieces) {
    const Pattern source = pattern_of(flow, role).from(piece.remote_offset);
    source.generate(std::span(local).subspan(piece.local_offset, piece.size));
  }
  return local;
}

/// Makes the pieces match, so that a comparison sees only the gaps between them.
void excuse(Bytes& actual, const Bytes& expected, const Layout& layout,
            std::uint64_t Piece::*offset) {
  for (const Piece& piece : layout.pieces) {
    std::memcpy(actual.data() + piece.*offset, expected.data() + piece.*offset, piece.size);
  }
}

std::string labelled(const char* label, const std::string& verdict) {
  return verdict == kSame ? verdict : label + verdict;
}

}  // namespace

std::string Flow::describe() const {
  const auto owner = [](Origin origin) { return origin == Origin::buffer ? " Buffer" : " memory"; };
  std::ostringstream text;
  text << (polled ? "polled " : "") << (batch ? "batch " : "") << (write ? "write" : "read")
       << " of " << size << " bytes, local " << to_string(local) << owner(local_origin)
       << ", remote " << to_string(remote) << owner(remote_origin);
  return text.str();
}

Target::Target(const Context& context, const Flow& flow)
    : flow_(flow),
      layout_(layout_of(flow)),
      block_(context,
             {flow.remote, layout_.remote_size, pattern_of(flow, kOriginal), flow.remote_origin}),
      region_(context.expose(flow.name(), block_.span(), Access::read_write)) {}

void Target::close() {
  if (!at_close_.empty()) return;
  // Prepared first, to leave late bytes the least time to hide in.
  const Bytes poison = pattern_of(flow_, kPoison).bytes(layout_.remote_size);
  at_close_.resize(poison.size());
  region_.close();
  if (flow_.write) copy(at_close_, block_.span());
  copy(block_.span(), poison);
}

std::string Target::verdict(Known known, std::uint64_t writes) const {
  const std::string late = block_.compare(pattern_of(flow_, kPoison));
  if (late != kSame || !flow_.write) return labelled("after closing, the region has ", late);

  const Pattern original = pattern_of(flow_, kOriginal);
  const Pattern replacement = pattern_of(flow_, kReplacement);
  if (known == Known::old_or_new) {
    const std::string mixed = compare_either(at_close_, original, replacement);
    if (mixed != kSame) return "a write that was cut short left " + mixed;
  }
  Bytes expected = original.bytes(at_close_.size());
  if (writes % 2 == 1) {
    for (const Piece& piece : layout_.pieces) {
      replacement.from(piece.remote_offset)
          .generate(std::span(expected).subspan(piece.remote_offset, piece.size));
    }
  }
  if (known != Known::exactly) excuse(expected, at_close_, layout_, &Piece::remote_offset);
  return labelled("the writes left ", compare(at_close_, expected));
}

Stream::Stream(const Context& context, const Peer& peer, const Flow& flow)
    : flow_(flow),
      layout_(layout_of(flow)),
      block_(context, {flow.local, layout_.local_size, {}, flow.local_origin}),
      callbacks_(std::make_shared<std::atomic<std::uint64_t>>(0)) {
  thread_ = std::thread([this, &peer, remote = peer.open(flow.name())] {
    try {
      Batch batch;
      if (flow_.batch) batch.add(remote, block_.span(), layout_.pieces);
      run([&](const TransferOptions& options) {
        if (flow_.batch)
          return flow_.write ? peer.write(batch, options) : peer.read(batch, options);
        const Piece& piece = layout_.pieces.front();
        const Span local = block_.subspan(piece.local_offset, piece.size);
        return flow_.write ? remote.write(piece.remote_offset, local, options)
                           : remote.read(piece.remote_offset, local, options);
      });
    } catch (const std::exception& error) {
      wrong_bytes_ = std::string("an exception: ") + error.what();
    }
    warm_ = true;
    warm_.notify_all();
  });
  warm_.wait(false);
}

Stream::~Stream() {
  give(Order::finish);
  join();
}

void Stream::give(Order order) {
  Order running = Order::run;
  order_.compare_exchange_strong(running, order);
}

Outcome Stream::join() {
  if (thread_.joinable()) thread_.join();
  return outcome_;
}

void Stream::run(const std::function<Transfer(const TransferOptions&)>& start) {
  const Bytes original = gathered(flow_, layout_, kOriginal);
  // Each transfer must change the bytes: writes alternate, and reads start from the background.
  const Bytes other = flow_.write ? gathered(flow_, layout_, kReplacement)
                                  : pattern_of(flow_, kBackground).bytes(original.size());
  const Bytes poison = pattern_of(flow_, kPoison).bytes(original.size());
  Bytes arrived(flow_.write ? 0 : original.size());
  std::mt19937_64 random(flow_.seed);

  for (int tries = 4; tries > 0 && outcome_.succeeded() && wrong_bytes_ == kSame;) {
    const Order order = order_;
    if (order == Order::finish) break;
    if (order != Order::run) --tries;
    const Duration head_start = microseconds(1 + (random() % 1000 >> random() % 8));
    TransferOptions options;
    if (order == Order::expire && random() % 2 == 0) options.timeout = head_start;

    copy(block_.span(), flow_.write && successes_ % 2 == 1 ? original : other);
    const Transfer transfer = start(options);
    ++started_;
    transfer.on_end([count = callbacks_](const Error*) { ++*count; });
    await(transfer, head_start);
    outcome_ = outcome_of(transfer);
    if (!flow_.write) copy(arrived, block_.span());
    if (outcome_.succeeded()) {
      ++successes_;
    } else {
      copy(block_.span(), poison);
      if (!flow_.write) excuse(arrived, original, layout_, &Piece::local_offset);
    }
    if (!flow_.write) wrong_bytes_ = labelled("a read gave ", compare(arrived, original));
    if (!warm_.exchange(true)) warm_.notify_all();
  }
  if (outcome_.succeeded()) copy(block_.span(), poison);
}

void Stream::await(const Transfer& transfer, Duration head_start) const {
  const auto pending_after = [&](Duration pause) {
    if (!flow_.polled) return transfer.wait_for(pause) == Status::pending;
    std::this_thread::sleep_for(pause);
    return transfer.status() == Status::pending;
  };
  for (Duration pause = head_start; pending_after(pause); pause = microseconds(500)) {
    if (order_ == Order::cancel) return transfer.cancel();
    if (order_ == Order::expire) return void(OUTCOME(transfer.wait(microseconds(1))));
  }
}

std::string Stream::verdict() const {
  if (wrong_bytes_ != kSame) return wrong_bytes_;
  if (!eventually([&] { return *callbacks_ >= started_; }) || *callbacks_ != started_) {
    return std::to_string(*callbacks_) + " callbacks for " + std::to_string(started_) +
           " transfers";
  }
  return labelled("after the end, the local memory has ",
                  block_.compare(pattern_of(flow_, kPoison)));
}

}  // namespace yonder::test
