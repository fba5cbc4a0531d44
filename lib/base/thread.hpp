#pragma once

#include <functional>
#include <string>
#include <thread>

namespace yonder::base {

/// Starts a thread that never receives the application's signals.
std::thread start_thread(const std::string& name, std::function<void()> body);
/// Joins the thread if it was started. If that thread itself is the caller, it is detached instead.
void finish_thread(std::thread& thread);

}  // namespace yonder::base
