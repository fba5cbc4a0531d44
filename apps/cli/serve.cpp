#include <unistd.h>

#include <set>

#include "cli/commands.hpp"
#include "cli/input.hpp"
#include "cli/interrupt.hpp"
#include "cli/quantity.hpp"
#include "cli/streams.hpp"
#include "yonder/yonder.hpp"

namespace yonder::cli {
namespace {

struct NamedFile {
  std::string name;
  std::string path;
};

std::vector<NamedFile> parse_assignments(const std::vector<std::string>& assignments) {
  std::vector<NamedFile> files;
  std::set<std::string> names;
  bool takes_standard_input = false;
  for (const std::string& text : assignments) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
      base::fail(ErrorCode::invalid_argument, base::quote(text),
                 " is not NAME=FILE, such as weights=model.bin");
    }
    files.push_back({text.substr(0, equals), text.substr(equals + 1)});
    if (!names.insert(files.back().name).second) {
      base::fail(ErrorCode::invalid_argument, "the name ", base::quote(files.back().name),
                 " is given twice");
    }
    if (files.back().path == "-" && std::exchange(takes_standard_input, true)) {
      base::fail(ErrorCode::invalid_argument, "only one region can come from standard input");
    }
  }
  return files;
}

std::uint64_t physical_memory() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

Buffer load(const Context& context, const std::string& path, Memory memory) {
  // An endless stream must not fill the disk.
  const std::uint64_t limit = physical_memory();
  Input input(path, limit);
  if (input.is_stream() && input.size() > limit) {
    base::fail(ErrorCode::out_of_resources, input.label(), " is larger than this machine's ",
               format_size(limit), " of memory");
  }
  Buffer buffer = context.allocate(input.size(), memory);
  input.read(buffer);
  return buffer;
}

}  // namespace

void serve(const ServeOptions& options) {
  treat_interrupt_as_success();
  const std::vector<NamedFile> files = parse_assignments(options.assignments);
  const Context context({.listen = options.listen, .insecure = options.insecure});

  const Access access = options.writable ? Access::read_write : Access::read;
  std::vector<Buffer> buffers;
  std::vector<RegionSpec> specs;
  for (const NamedFile& file : files) {
    buffers.push_back(load(context, file.path, options.memory));
    specs.push_back({file.name, buffers.back(), access});
  }
  const std::vector<Region> regions = context.expose_all(specs);

  std::uint64_t total = 0;
  for (const Buffer& buffer : buffers) {
    total += buffer.size();
  }
  inform(base::concat("serving ", regions.size(), options.writable ? " writable" : " read-only",
                      regions.size() == 1 ? " region, " : " regions, ", format_size(total), " in ",
                      format_memory(options.memory), " memory\n"));
  print("listening on " + context.address() + "\n");
  wait_for_interrupt();
}

}  // namespace yonder::cli
