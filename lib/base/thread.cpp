#include "base/thread.hpp"

#include <pthread.h>

#include <system_error>

#include "base/error.hpp"
#include "base/signals.hpp"

namespace yonder::base {

std::thread start_thread(const std::string& name, std::function<void()> body) {
  const SignalMask mask;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name.c_str());
      body();
    });
  } catch (const std::system_error& failure) {
    fail(ErrorCode::out_of_resources, "cannot start a thread: ", failure.what(),
         "; see 'ulimit -u'");
  }
}

void finish_thread(std::thread& thread) {
  if (thread.get_id() == std::this_thread::get_id()) {
    thread.detach();
  } else if (thread.joinable()) {
    thread.join();
  }
}

}  // namespace yonder::base
