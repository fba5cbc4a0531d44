#include "process.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <sstream>
#include <stdexcept>
#include <system_error>

namespace strict_test {
namespace {

void expect(bool succeeded, const char* call) {
  if (!succeeded) {
    throw std::system_error(errno, std::generic_category(), call);
  }
}

std::uint8_t* map(std::size_t size, int protection, int flags, int file) {
  void* pages = mmap(nullptr, size, protection, flags, file, 0);
  expect(pages != MAP_FAILED, "mmap");
  return static_cast<std::uint8_t*>(pages);
}

std::filesystem::path own_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

void set_variables(const std::string& prefix, const std::string& assignments) {
  std::istringstream words(assignments);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    setenv((prefix + word.substr(0, equals)).c_str(), word.substr(equals + 1).c_str(), 1);
  }
}

template <class Function>
Function* exported(const char* name) {
  void* provider = dlopen((own_folder() / "libstrict-fi.so").c_str(), RTLD_NOW | RTLD_NOLOAD);
  void* function = provider == nullptr ? nullptr : dlsym(provider, name);
  if (function == nullptr) {
    throw std::runtime_error(std::string("the provider does not export ") + name);
  }
  return reinterpret_cast<Function*>(function);
}

class RedirectedStderr {
 public:
  explicit RedirectedStderr(int file) : saved_(dup(STDERR_FILENO)) { dup2(file, STDERR_FILENO); }
  RedirectedStderr(const RedirectedStderr&) = delete;
  RedirectedStderr& operator=(const RedirectedStderr&) = delete;
  ~RedirectedStderr() {
    dup2(saved_, STDERR_FILENO);
    close(saved_);
  }

 private:
  int saved_;
};

}  // namespace

void configure(const std::string& settings) {
  const std::string prefix = "FI_STRICT_";
  std::vector<std::string> stale;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const std::string text = *entry; text.starts_with(prefix)) {
      stale.push_back(text.substr(0, text.find('=')));
    }
  }
  for (const std::string& name : stale) {
    unsetenv(name.c_str());
  }
  setenv("FI_PROVIDER_PATH", own_folder().c_str(), 1);
  setenv("FI_PROVIDER", "strict", 1);
  set_variables(prefix, "ON_BREACH=error " + settings);
}

std::uint64_t counted(const char* what, const char* nic) {
  return exported<std::uint64_t(const char*, const char*)>("strict_count")(what, nic);
}

void set_link(const char* nic, const char* state) {
  exported<void(const char*, const char*)>("strict_set_link")(nic, state);
}

std::string run_alone(const std::string& test_case, const std::string& variables) {
  return stderr_of([&] {
    wait_for_child(start_child([&] {
      configure("");
      unsetenv("FI_PROVIDER");
      set_variables("", variables);
      dup2(STDERR_FILENO, STDOUT_FILENO);
      return execl("/proc/self/exe", "strict-test", test_case.c_str(), nullptr);
    }));
  });
}

std::string stderr_of(const std::function<void()>& action) {
  const int file = memfd_create("stderr", 0);
  expect(file >= 0, "memfd_create");
  {
    const RedirectedStderr redirected(file);
    action();
  }
  std::string text(static_cast<std::size_t>(lseek(file, 0, SEEK_END)), '\0');
  expect(pread(file, text.data(), text.size(), 0) >= 0, "pread");
  close(file);
  return text;
}

int start_child(const std::function<int()>& action) {
  const pid_t child = fork();
  expect(child >= 0, "fork");
  if (child == 0) {
    std::signal(SIGABRT, SIG_DFL);  // Catch2's handler would report a failed test.
    try {
      _exit(action());
    } catch (...) {
      _exit(EXIT_FAILURE);
    }
  }
  return child;
}

int wait_for_child(int child) {
  int status = 0;
  expect(waitpid(child, &status, 0) == child, "waitpid");
  return status;
}

Pages::Pages(std::size_t size, Kind kind) : kind_(kind) {
  if (kind == Kind::host) {
    pointer_ = map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    view_ = {pointer_, size};
    return;
  }
  file_ = memfd_create("yonder-sim", MFD_CLOEXEC);
  expect(file_ >= 0 && ftruncate(file_, static_cast<off_t>(size)) == 0, "memfd_create");
  pointer_ = map(size, PROT_NONE, MAP_SHARED, file_);
  view_ = {map(size, PROT_READ | PROT_WRITE, MAP_SHARED, file_), size};
}

Pages::~Pages() {
  munmap(view_.data(), view_.size());
  if (kind_ == Kind::device) {
    munmap(pointer_, view_.size());
    close(file_);
  }
}

void Pages::fill(unsigned seed) {
  std::minstd_rand random(seed);
  for (std::uint8_t& byte : view_) {
    byte = static_cast<std::uint8_t>(random() | 1U);
  }
}

}  // namespace strict_test
