#include "cli/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iomanip>

#include "cli/quantity.hpp"
#include "cli/streams.hpp"

namespace yonder::cli {
namespace {

constexpr std::string_view erase_line = "\r\033[K";
constexpr std::size_t bar_width = 30;

std::size_t terminal_width() {
  winsize window{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::uint64_t total, bool wanted)
    : total_(total),
      visible_(wanted && total > 0 && isatty(STDERR_FILENO) != 0 &&
               base::environment("TERM") != "dumb") {
  show(0);
}

ProgressBar::~ProgressBar() {
  if (visible_) {
    inform(erase_line);
  }
}

void ProgressBar::show(std::uint64_t done) {
  const base::Time now = base::Clock::now();
  if (!visible_ || now < next_draw_) {
    return;
  }
  next_draw_ = now + std::chrono::milliseconds(100);
  const double share = static_cast<double>(done) / static_cast<double>(total_);
  std::string bar(static_cast<std::size_t>(share * bar_width), '#');
  bar.resize(bar_width, '-');
  const std::string line =
      base::concat(std::setw(3), static_cast<int>(share * 100), "% [", bar, "] ", format_size(done),
                   " of ", format_size(total_), ", ", format_rate(done, now - start_));
  // A line that wrapped could not be erased.
  inform(base::concat(erase_line, line.substr(0, terminal_width() - 1)));
}

}  // namespace yonder::cli
