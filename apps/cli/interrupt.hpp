#pragma once

#include <exception>
#include <string>

/// A signal asks the command to unwind, so that peers and providers are left tidily. One that is
/// still blocked two seconds later, or that gets a second signal, ends at once.
namespace yonder::cli {

struct Interrupted : std::exception {};

/// Catches SIGINT, SIGTERM and SIGHUP. SIGPIPE and SIGXFSZ become errors of the write.
void catch_interrupts();
/// For servers: being told to stop is their normal end, with exit status 0.
void treat_interrupt_as_success();
/// Names the one file that must not outlast an interrupt. An empty path names none.
void remove_on_interrupt(const std::string& path);

bool interrupted();
void throw_if_interrupted();
void wait_for_interrupt();

/// Dies of the signal that was caught, as shells expect, or exits 0 if that was declared a success.
[[noreturn]] void exit_interrupted();

}  // namespace yonder::cli
