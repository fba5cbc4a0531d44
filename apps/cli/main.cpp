#include "base/error.hpp"
#include "cli/arguments.hpp"
#include "cli/interrupt.hpp"
#include "cli/streams.hpp"

int main(int argc, char** argv) {
  namespace cli = yonder::cli;
  cli::reserve_standard_streams();
  cli::catch_interrupts();
  try {
    cli::parse_arguments(argc, argv)();
    return 0;
  } catch (...) {
    // Whatever failed after a signal most likely failed because of it.
    if (cli::interrupted()) {
      cli::exit_interrupted();
    }
    const yonder::Error error = yonder::base::current_error();
    if (error.code() == yonder::ErrorCode::invalid_argument) {
      cli::inform(yonder::base::concat("yonder: ", error.what(), "\n"));
      return 2;
    }
    cli::inform(
        yonder::base::concat("yonder: ", error.what(), " [", to_string(error.code()), "]\n"));
    return 1;
  }
}
