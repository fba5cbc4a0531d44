#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>

#include "base/error.hpp"
#include "bench/bench.hpp"
#include "cli/commands.hpp"
#include "cli/quantity.hpp"
#include "cli/streams.hpp"
#include "doctor/facts.hpp"
#include "doctor/listener.hpp"
#include "yonder/context.hpp"

namespace yonder::cli {
namespace {

constexpr const char* size_help =
    "Sizes: 4096, 0x1000, 4k, 64MiB, 1.5G. k, M, G, T and KiB, MiB... are powers of 1024;\n"
    "kB, MB, GB and TB are powers of 1000.";

constexpr const char* general_help = R"(Example:
  yonder serve weights=model.bin &
  yonder read 127.0.0.1:7471 weights --output copy.bin

Environment:
  FI_PROVIDER   The libfabric provider: verbs, tcp, sockets, shm... Naming one turns the
                local path off.
  YONDER_TOKEN  A secret that both sides must prove.
  YONDER_LOG    off, error, warn, info or debug.

Exit status: 0 done, 1 failed, 2 wrong usage.)";

constexpr const char* cases_help = R"(Cases:
  SIZE, COUNTxSIZE  One block, or that many shuffled pieces: 64MiB, 100000x576
  sizes             Blocks of 8 B to 256 MiB
  shapes            100000x576B, 16384x16KiB, 32000x16KiB, 8192x32KiB and 8192x4KiB
  regions           Shuffled pieces across 101 regions
  tensors           Exposing and opening 1,265 regions
  under-load        An 8 B read during a transfer of four working sets (1 GiB)
  scaling           Time and memory for 20,000 to 2 million pieces

)";

constexpr const char* doctor_help =
    R"(Alone, it tries each provider and memory on loopback, and exits 1 if none works.

To check two hosts, give both the same YONDER_TOKEN and run
  yonder doctor --listen 0.0.0.0:7471    on one, and
  yonder doctor ITS-ADDRESS:7471         on the other.
That reads and writes on each NIC and memory, checks the bytes, and exits 1 if any trial fails.)";

struct DoctorOptions {
  std::string address;
  std::string listen;
  bool insecure = false;
  Duration timeout = doctor::default_trial_timeout;
};

/// Where the parsed values go. Only one subcommand fills it.
struct Arguments {
  std::string memory = "auto";
  bool as_json = false;
  ServeOptions serve;
  MoveOptions move;
  std::optional<std::uint64_t> length;
  DoctorOptions doctor;
  bench::Options bench;
};

using Work = std::function<void()>;

// Newer releases of CLI11 allow no ':' or '=' in a name, so those are put in as the text is shown.
constexpr const char* host_and_port = "HOST~PORT";
constexpr const char* name_and_file = "NAME~FILE";

std::string with_real_names(const std::string& text) {
  using CLI::detail::find_and_replace;
  return find_and_replace(find_and_replace(text, host_and_port, "HOST:PORT"), name_and_file,
                          "NAME=FILE");
}

template <typename Value, typename Parser>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, Value& value, Parser parse,
                        const std::string& placeholder, const std::string& help) {
  const auto store = [&value, parse, flag](const std::string& text) {
    try {
      value = parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(flag, error.what());
    }
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(placeholder);
}

CLI::Option* add_text(CLI::App& command, const std::string& flag, std::string& value,
                      const std::string& placeholder, const std::string& help) {
  const auto not_empty = [](const std::string& text) {
    if (text.empty()) {
      base::fail(ErrorCode::invalid_argument, "it must not be empty");
    }
    return text;
  };
  return add_parsed(command, flag, value, not_empty, placeholder, help);
}

CLI::Option* add_memory(CLI::App& command, Arguments& arguments) {
  return add_text(command, "--memory", arguments.memory, "KIND",
                  "auto (the default: a GPU if there is one, else host), host,\n"
                  "cuda[:N], hip[:N] or sim (a simulated GPU)");
}

CLI::Option* add_insecure(CLI::App& command, bool& insecure) {
  return command.add_flag("--insecure", insecure, "Listen beyond loopback without YONDER_TOKEN");
}

CLI::Option* add_address(CLI::App& command, std::string& address) {
  return add_text(command, host_and_port, address, "",
                  "The owner: a name, IPv4 or [IPv6], and port");
}

void add_move_options(CLI::App& command, Arguments& arguments) {
  MoveOptions& options = arguments.move;
  add_address(command, options.address)->required();
  add_text(command, "NAME", options.name, "", "The region")->required();
  add_parsed(command, "--offset", options.offset, parse_size, "N", "Where to start in the region");
  add_memory(command, arguments);
  add_parsed(command, "--timeout", options.timeout, parse_seconds, "SECONDS",
             "Fail if the bytes have not all moved by then");
  command.footer(size_help);
}

void add_serve(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command = *app.add_subcommand("serve", "Load files into memory and expose them");
  ServeOptions& options = arguments.serve;
  add_text(command, "--listen", options.listen, "HOST:PORT",
           "By default " + options.listen + "; port 0 picks a free one");
  add_memory(command, arguments);
  command.add_flag("--writable", options.writable, "Let peers change the memory (never the files)");
  add_insecure(command, options.insecure);
  command.add_option(name_and_file, options.assignments, "A region and its contents; - is stdin")
      ->type_name("")
      ->required();
  command.footer("Prints 'listening on HOST:PORT' once ready. Exits 0 on SIGINT or SIGTERM.");
  command.callback([&] {
    options.memory = Memory::parse(arguments.memory);
    work = [options] { serve(options); };
  });
}

void add_read(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command = *app.add_subcommand("read", "Read a region to standard output or a file");
  add_move_options(command, arguments);
  add_parsed(command, "--length", arguments.length, parse_size, "N",
             "How much to read; by default, to the region's end");
  add_text(command, "--output", arguments.move.file, "FILE",
           "Appears whole or not at all; by default, standard output");
  command.callback([&] {
    arguments.move.memory = Memory::parse(arguments.memory);
    work = [options = arguments.move, length = arguments.length] { read_region(options, length); };
  });
}

void add_write(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command = *app.add_subcommand("write", "Write a file into a region");
  add_move_options(command, arguments);
  add_text(command, "--input", arguments.move.file, "FILE", "What to write; - is standard input")
      ->required();
  command.callback([&] {
    arguments.move.memory = Memory::parse(arguments.memory);
    work = [options = arguments.move] { write_region(options); };
  });
}

void add_ls(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command = *app.add_subcommand("ls", "List an owner's regions");
  add_address(command, arguments.move.address)->required();
  command.add_flag("--json", arguments.as_json, "Print JSON");
  command.callback([&] {
    work = [address = arguments.move.address, as_json = arguments.as_json] {
      list_regions(address, as_json);
    };
  });
}

void add_stats(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command = *app.add_subcommand("stats", "Print a context's metrics, as Prometheus text");
  add_address(command, arguments.move.address)->required();
  command.callback([&] {
    work = [address = arguments.move.address] { print(Context().connect(address).metrics()); };
  });
}

void add_doctor(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command = *app.add_subcommand("doctor", "Explain which paths work here, and why");
  DoctorOptions& options = arguments.doctor;
  CLI::Option* address = add_text(command, host_and_port, options.address, "",
                                  "A 'yonder doctor --listen' to move bytes with");
  CLI::Option* json = command.add_flag("--json", arguments.as_json, "Print JSON");
  add_parsed(command, "--timeout", options.timeout, parse_seconds, "SECONDS",
             "For each connection and transfer with that host; by default 10")
      ->needs(address);
  CLI::Option* listen = add_text(command, "--listen", options.listen, "HOST:PORT",
                                 "Be the other end for a doctor on another host")
                            ->excludes(address)
                            ->excludes(json);
  add_insecure(command, options.insecure)->needs(listen);
  command.footer(doctor_help);
  command.callback([&] {
    work = [options, as_json = arguments.as_json] {
      if (!options.listen.empty()) {
        doctor::listen_for_visits(options.listen, options.insecure);
      } else if (!options.address.empty()) {
        examine_pair(options.address, options.timeout, as_json);
      } else {
        examine_machine(as_json);
      }
    };
  });
}

void add_bench(CLI::App& app, Arguments& arguments, Work& work) {
  CLI::App& command =
      *app.add_subcommand("bench", "Time transfers beside plain libfabric and a copy");
  bench::Options& options = arguments.bench;
  CLI::Option* piece =
      add_parsed(command, "--piece", options.piece, parse_size, "N", "Time only this piece size");
  const std::array initiator_options{
      piece,
      add_parsed(command, "--pieces", options.pieces, parse_count, "N",
                 "Shuffled pieces in each transfer; by default 1")
          ->needs(piece),
      add_text(command, host_and_port, options.address, "",
               "A 'yonder bench --listen'; by default one is started on loopback"),
      add_parsed(command, "--op", options.operation, bench::parse_operation, "read|write",
                 "By default read"),
      add_memory(command, arguments),
      add_text(command, "--cases", options.cases, "CASE,...", "Time only these; see below")
          ->excludes(piece),
      add_parsed(command, "--seconds", options.time_per_case, parse_seconds, "SECONDS",
                 "The time for each case; by default 1"),
      add_parsed(command, "--working-set", options.working_set, parse_size, "N",
                 "The memory that transfers range over; by default 256MiB.\n"
                 "0 reuses the same bytes each time"),
      command.add_flag("--json", options.as_json, "Print JSON"),
  };
  CLI::Option* listen = add_text(command, "--listen", options.listen, "HOST:PORT",
                                 "Be the owner for a bench on another host");
  for (CLI::Option* option : initiator_options) {
    listen->excludes(option);
  }
  add_insecure(command, options.insecure)->needs(listen);
  command.footer(std::string(cases_help) + size_help);
  command.callback([&] {
    if (options.listen.empty()) {
      options.memory = Memory::parse(arguments.memory);
      work = [options] { bench::run(options); };
    } else {
      work = [options] { bench::serve(options.listen, options.insecure); };
    }
  });
}

/// Shows options without CLI11's lists of the others that they need or exclude.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string placeholder = option->get_type_size() == 0 ? "" : option->get_type_name();
    return (placeholder.empty() ? "" : " " + placeholder) +
           (option->get_required() && !option->get_positional() ? " (required)" : "");
  }
};

}  // namespace

std::function<void()> parse_arguments(int argc, const char* const* argv) {
  CLI::App app("Read and write another process's GPU or host memory.", "yonder");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", base::concat("yonder ", version()), "Print the version");
  app.require_subcommand(0, 1);

  Arguments arguments;
  Work work;
  for (const auto add :
       {add_serve, add_read, add_write, add_ls, add_stats, add_doctor, add_bench}) {
    add(app, arguments, work);
  }
  app.footer(general_help);

  try {
    app.parse(argc, argv);
    if (!work) {
      throw CLI::RequiredError("One of serve, read, write, ls, stats, doctor and bench");
    }
  } catch (const CLI::Success& request) {
    std::ostringstream answer;
    app.exit(request, answer);
    return [text = with_real_names(answer.str())] { print(text); };
  } catch (const CLI::ParseError& mistake) {
    const auto chosen = app.get_subcommands();
    base::fail(ErrorCode::invalid_argument, with_real_names(mistake.what()), "; see 'yonder ",
               chosen.empty() ? "" : chosen.front()->get_name() + " ", "--help'");
  }
  return work;
}

}  // namespace yonder::cli
