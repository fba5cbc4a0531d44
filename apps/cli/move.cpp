// `read` and `write`: a region's bytes pass through two chunks, one on the wire while the other is
// at the file.

#include "base/clock.hpp"
#include "cli/commands.hpp"
#include "cli/input.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "cli/quantity.hpp"
#include "cli/streams.hpp"
#include "yonder/yonder.hpp"

namespace yonder::cli {
namespace {

constexpr std::uint64_t chunk_size = 32 * mib;

/// One deadline for all transfers of a command.
class Deadline {
 public:
  explicit Deadline(std::optional<Duration> timeout) : timeout_(timeout) {}

  [[nodiscard]] std::optional<Duration> left() const {
    if (!timeout_) {
      return std::nullopt;
    }
    const Duration left = *timeout_ - (base::Clock::now() - start_);
    if (left <= Duration::zero()) {
      base::fail(ErrorCode::timed_out, "timed out after ", base::in_seconds(*timeout_),
                 "; allow more with --timeout");
    }
    return left;
  }

 private:
  std::optional<Duration> timeout_;
  base::Time start_ = base::Clock::now();
};

/// The region that a command names, opened, with the right and the offset checked.
class Target {
 public:
  Target(const MoveOptions& options, Access needed)
      : options_(options),
        deadline_(options.timeout),
        context_({.timeout = options.timeout.value_or(ContextOptions().timeout)}),
        peer_(context_.connect(options.address)),
        region_(peer_.open(options.name)) {
    if (!allows(region_.descriptor().access, needed)) {
      base::fail(ErrorCode::access_denied, "region ", base::quote(options.name),
                 needed == Access::write
                     ? " is read-only; its owner must allow writes (yonder serve --writable)"
                     : " is write-only; its owner must allow reads");
    }
    if (options.offset > region_.size()) {
      base::fail(ErrorCode::out_of_range, "offset ", options.offset, " is past the end of ",
                 describe());
    }
  }

  [[nodiscard]] const Context& context() const { return context_; }
  /// The bytes from the offset to the region's end.
  [[nodiscard]] std::uint64_t room() const { return region_.size() - options_.offset; }

  void require_room(std::uint64_t size, std::string_view subject) const {
    if (size > room()) {
      base::fail(ErrorCode::out_of_range, subject, " at offset ", options_.offset,
                 " would reach past the end of ", describe());
    }
  }

  [[nodiscard]] Transfer read(std::uint64_t position, Span to) const {
    return region_.read(options_.offset + position, to, {.timeout = deadline_.left()});
  }
  [[nodiscard]] Transfer write(std::uint64_t position, ConstSpan from) const {
    return region_.write(options_.offset + position, from, {.timeout = deadline_.left()});
  }

  void finish(const Transfer& transfer) {
    while (transfer.wait_for(std::chrono::milliseconds(100)) == Status::pending) {
      throw_if_interrupted();
    }
    transfer.wait();
    if (!path_) {
      path_ = transfer.path();
    }
  }

  void report(std::string_view verb, std::uint64_t size, Duration elapsed) const {
    inform(base::concat(verb, " ", format_size(size), " in ", base::in_seconds(elapsed), " (",
                        format_rate(size, elapsed), "); provider ", peer_.provider(), "; path ",
                        path_ ? to_string(*path_) : "none", "; memory ",
                        format_memory(options_.memory), " here, ",
                        format_memory(region_.descriptor().memory), " there\n"));
  }

 private:
  [[nodiscard]] std::string describe() const {
    return base::concat("region ", base::quote(options_.name), ", which has ", region_.size(),
                        " bytes");
  }

  const MoveOptions& options_;
  Deadline deadline_;
  Context context_;
  Peer peer_;
  RemoteRegion region_;
  std::optional<Path> path_;
};

/// Room for any two neighbouring chunks of `total` bytes.
class Chunks {
 public:
  Chunks(const Context& context, std::uint64_t total, Memory memory)
      : total_(total),
        buffer_(context.allocate(std::clamp<std::uint64_t>(total, 1, 2 * chunk_size), memory)) {}

  [[nodiscard]] Span at(std::uint64_t position) const {
    return buffer_.subspan(position % (2 * chunk_size), std::min(chunk_size, total_ - position));
  }

 private:
  std::uint64_t total_;
  Buffer buffer_;
};

void download(Target& target, std::uint64_t size, Memory memory, Output& output) {
  const Chunks chunks(target.context(), size, memory);
  ProgressBar progress(size, !output.is_terminal());
  Transfer transfer = target.read(0, chunks.at(0));
  target.finish(transfer);
  for (std::uint64_t position = 0; position < size; position += chunk_size) {
    const std::uint64_t next = position + chunk_size;
    if (next < size) {
      transfer = target.read(next, chunks.at(next));
    }
    output.write(chunks.at(position));
    progress.show(std::min(next, size));
    target.finish(transfer);
  }
}

void upload(Target& target, Input& input, Memory memory) {
  const std::uint64_t size = input.size();
  const Chunks chunks(target.context(), size, memory);
  ProgressBar progress(size, true);
  input.read(chunks.at(0));
  for (std::uint64_t position = 0; position < size; position += chunk_size) {
    const std::uint64_t next = position + chunk_size;
    const Transfer transfer = target.write(position, chunks.at(position));
    if (next < size) {
      input.read(chunks.at(next));
    }
    target.finish(transfer);
    progress.show(std::min(next, size));
  }
}

}  // namespace

void read_region(const MoveOptions& options, std::optional<std::uint64_t> length) {
  Target target(options, Access::read);
  const std::uint64_t size = length.value_or(target.room());
  target.require_room(size, base::concat(size, " bytes"));

  Output output(options.file);
  const base::Time start = base::Clock::now();
  download(target, size, options.memory, output);
  output.commit();
  target.report("read", size, base::Clock::now() - start);
}

void write_region(const MoveOptions& options) {
  Target target(options, Access::write);
  Input input(options.file, target.room());
  target.require_room(input.size(), "nothing was written: " + input.label());

  const base::Time start = base::Clock::now();
  upload(target, input, options.memory);
  target.report("wrote", input.size(), base::Clock::now() - start);
}

}  // namespace yonder::cli
