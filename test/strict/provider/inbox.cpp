#include "inbox.hpp"

#include <algorithm>

#include "domain.hpp"
#include "endpoint.hpp"

namespace strict {

Inbox::~Inbox() {
  for (const Receive& receive : receives_) {
    endpoint_->retire(receive.completion);
  }
}

void Inbox::post(Buffer buffer, const Completion& completion) {
  receives_.push_back({std::move(buffer), completion});
  match();
}

void Inbox::deliver(Message message) {
  unexpected_.push_back(std::move(message));
  match();
}

void Inbox::match() {
  if (receives_.empty() || unexpected_.empty()) {
    return;
  }
  auto& [buffer, completion] = receives_.front();
  Message& message = unexpected_.front();
  completion.size = std::min(message.bytes.size(), buffer.size());
  completion.overflow = message.bytes.size() - completion.size;
  completion.error = buffer.write(0, std::span(message.bytes).first(completion.size));
  if (completion.error == 0 && completion.overflow != 0) {
    completion.error = FI_ETRUNC;
  }
  if (message.data) {
    completion.flags |= FI_REMOTE_CQ_DATA;
    completion.data = *message.data;
  }
  endpoint_->complete(completion);
  receives_.pop_front();
  unexpected_.pop_front();
}

Verdict Inbox::announce_write(std::size_t size, std::uint64_t data) {
  Completion completion{.endpoint = endpoint_};
  if ((endpoint_->domain().settings().mode & FI_RX_CQ_DATA) != 0) {
    if (receives_.empty()) {
      return {FI_EINVAL, Breach{"FI_RX_CQ_DATA",
                                "a write carries CQ data, but the peer has posted no receive"}};
    }
    completion = receives_.front().completion;
    receives_.pop_front();
  }
  completion.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
  completion.size = size;
  completion.data = data;
  completion.wanted = true;
  endpoint_->complete(completion);
  return {};
}

bool Inbox::cancel(const void* context) {
  const auto found = std::ranges::find_if(
      receives_, [&](const Receive& each) { return each.completion.context == context; });
  if (found == receives_.end()) {
    return false;
  }
  found->completion.error = FI_ECANCELED;
  endpoint_->complete(found->completion);
  receives_.erase(found);
  return true;
}

}  // namespace strict
