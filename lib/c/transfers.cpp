// Batches, transfers and notifications.
#include "c/calls.hpp"

using namespace yonder;     // NOLINT(google-build-using-namespace)
using namespace yonder::c;  // NOLINT(google-build-using-namespace)

namespace {

TransferOptions options_of(const yonder_transfer_options* pointer) {
  const auto given = read_struct(pointer);
  TransferOptions options{.timeout = timeout_of(given.timeout),
                          .allow_fallback = given.refuse_fallback == 0};
  if (given.after != nullptr) {
    options.after = stream_of(*given.after);
  }
  if (given.notify != nullptr) {
    options.notify = bytes_of(given.notify, given.notify_size);
  }
  return options;
}

yonder_notification* to_c(Notification notification) {
  return new yonder_notification{{std::move(notification.sender)}, std::move(notification.message)};
}

}  // namespace

yonder_code yonder_batch_create(yonder_batch** batch) {
  return give_handle(batch, [] { return Batch(); });
}

yonder_code yonder_batch_add(yonder_batch* batch, const yonder_remote* remote, void* local,
                             uint64_t local_size, const yonder_piece* pieces, size_t count) {
  static_assert(sizeof(Piece) == sizeof(yonder_piece) &&
                offsetof(Piece, local_offset) == offsetof(yonder_piece, local_offset) &&
                offsetof(Piece, size) == offsetof(yonder_piece, size));
  return attempt([&] {
    const auto* first = reinterpret_cast<const Piece*>(YONDER_ARRAY(pieces, count).data());
    YONDER_GIVEN(batch)->value.add(YONDER_GIVEN(remote)->value, {local, local_size},
                                   std::span(first, count));
  });
}

yonder_code yonder_batch_add_strided(yonder_batch* batch, const yonder_remote* remote, void* local,
                                     uint64_t local_size, yonder_piece first, uint64_t count,
                                     uint64_t remote_stride, uint64_t local_stride) {
  return attempt([&] {
    const Strided pieces{
        {first.remote_offset, first.local_offset, first.size}, count, remote_stride, local_stride};
    YONDER_GIVEN(batch)->value.add(YONDER_GIVEN(remote)->value, {local, local_size}, pieces);
  });
}

yonder_code yonder_batch_add_pages(yonder_batch* batch, const yonder_remote* remote, void* local,
                                   uint64_t local_size, uint64_t page_size,
                                   const uint64_t* remote_pages, const uint64_t* local_pages,
                                   size_t count) {
  return attempt([&] {
    YONDER_GIVEN(batch)->value.add_pages(YONDER_GIVEN(remote)->value, {local, local_size},
                                         page_size, YONDER_ARRAY(remote_pages, count),
                                         YONDER_ARRAY(local_pages, count));
  });
}

size_t yonder_batch_piece_count(const yonder_batch* batch) {
  return batch != nullptr ? batch->value.piece_count() : 0;
}

uint64_t yonder_batch_byte_count(const yonder_batch* batch) {
  return batch != nullptr ? batch->value.byte_count() : 0;
}

void yonder_batch_clear(yonder_batch* batch) {
  if (batch != nullptr) {
    batch->value.clear();
  }
}

void yonder_batch_destroy(yonder_batch* batch) { delete batch; }

yonder_code yonder_read(const yonder_remote* remote, uint64_t offset, void* to, uint64_t size,
                        const yonder_transfer_options* options, yonder_transfer** transfer) {
  return give_handle(transfer, [&] {
    return YONDER_GIVEN(remote)->value.read(offset, {to, size}, options_of(options));
  });
}

yonder_code yonder_write(const yonder_remote* remote, uint64_t offset, const void* from,
                         uint64_t size, const yonder_transfer_options* options,
                         yonder_transfer** transfer) {
  return give_handle(transfer, [&] {
    return YONDER_GIVEN(remote)->value.write(offset, {from, size}, options_of(options));
  });
}

yonder_code yonder_read_batch(const yonder_peer* peer, const yonder_batch* batch,
                              const yonder_transfer_options* options, yonder_transfer** transfer) {
  return give_handle(transfer, [&] {
    return YONDER_GIVEN(peer)->value.read(YONDER_GIVEN(batch)->value, options_of(options));
  });
}

yonder_code yonder_write_batch(const yonder_peer* peer, const yonder_batch* batch,
                               const yonder_transfer_options* options, yonder_transfer** transfer) {
  return give_handle(transfer, [&] {
    return YONDER_GIVEN(peer)->value.write(YONDER_GIVEN(batch)->value, options_of(options));
  });
}

yonder_code yonder_notify(const yonder_peer* peer, const void* message, size_t size,
                          const yonder_transfer_options* options, yonder_transfer** transfer) {
  return give_handle(transfer, [&] {
    return YONDER_GIVEN(peer)->value.notify(bytes_of(message, size), options_of(options));
  });
}

yonder_code yonder_transfer_wait(const yonder_transfer* transfer, int64_t timeout) {
  return attempt([&] {
    const Transfer& awaited = YONDER_GIVEN(transfer)->get();
    timeout == 0 ? awaited.wait() : awaited.wait(Duration(timeout));
  });
}

int32_t yonder_transfer_wait_for(const yonder_transfer* transfer, int64_t patience) {
  Status status = Status::failed;
  attempt([&] { status = YONDER_GIVEN(transfer)->get().wait_for(Duration(patience)); });
  return static_cast<int32_t>(status);
}

yonder_code yonder_transfer_wait_in(const yonder_transfer* transfer, yonder_stream stream,
                                    int kernels_are_loaded, int* held) {
  int unwanted = 0;
  return give(held != nullptr ? held : &unwanted, [&] {
    const Kernels kernels = kernels_are_loaded != 0 ? Kernels::loaded : Kernels::may_be_new;
    return YONDER_GIVEN(transfer)->get().wait_in(stream_of(stream), kernels) ? 1 : 0;
  });
}

yonder_code yonder_transfer_path(const yonder_transfer* transfer, yonder_path* path) {
  return give_struct(path, [&] {
    thread_local Path kept;
    thread_local std::string text;
    kept = YONDER_GIVEN(transfer)->get().path();
    text = to_string(kept);
    return yonder_path{.struct_size = 0,
                       .route = static_cast<int32_t>(kept.route),
                       .initiator = static_cast<int32_t>(kept.initiator),
                       .owner = static_cast<int32_t>(kept.owner),
                       .lanes = kept.lanes,
                       .provider = kept.provider.c_str(),
                       .reason = kept.reason.c_str(),
                       .text = text.c_str()};
  });
}

yonder_code yonder_transfer_times(const yonder_transfer* transfer, yonder_times* times) {
  return give_struct(times, [&] {
    const Times taken = YONDER_GIVEN(transfer)->get().times();
    return yonder_times{0, taken.queued.count(), taken.moving.count()};
  });
}

yonder_code yonder_transfer_cancel(const yonder_transfer* transfer) {
  return attempt([&] { YONDER_GIVEN(transfer)->get().cancel(); });
}

yonder_code yonder_transfer_on_end(const yonder_transfer* transfer,
                                   void (*callback)(void* user, yonder_code code,
                                                    const char* message),
                                   void* user) {
  return attempt([&] {
    YONDER_GIVEN(callback);
    YONDER_GIVEN(transfer)->get().on_end([callback, user](const Error* error) {
      callback(user, error != nullptr ? static_cast<yonder_code>(error->code()) : YONDER_OK,
               error != nullptr ? error->what() : "");
    });
  });
}

yonder_code yonder_transfer_report_end(const yonder_transfer* transfer, uint64_t tag) {
  return attempt([&] { YONDER_GIVEN(transfer)->get().report_end(tag); });
}

// NOLINTNEXTLINE(bugprone-exception-escape): the variant always has a value
void yonder_transfer_detach(yonder_transfer* transfer) {
  if (transfer != nullptr) {
    std::visit([](Transfer& any) { any.detach(); }, transfer->value);
  }
  delete transfer;
}

void yonder_transfer_destroy(yonder_transfer* transfer) { delete transfer; }

yonder_code yonder_context_event_fd(const yonder_context* context, int* fd) {
  return give(fd, [&] { return YONDER_GIVEN(context)->value.event_fd(); });
}

yonder_code yonder_context_take_ended(const yonder_context* context, uint64_t* tag, int* found) {
  return give(found, [&] {
    YONDER_GIVEN(tag);
    const std::optional<std::uint64_t> ended = YONDER_GIVEN(context)->value.take_ended();
    *tag = ended.value_or(0);
    return ended ? 1 : 0;
  });
}

yonder_code yonder_receive(const yonder_context* context, int64_t patience,
                           yonder_notification** notification) {
  return give(notification, [&] {
    std::optional<Notification> received = YONDER_GIVEN(context)->value.receive(Duration(patience));
    return received ? to_c(std::move(*received)) : nullptr;
  });
}

yonder_code yonder_on_notification(const yonder_context* context,
                                   void (*callback)(void* user, yonder_notification* notification),
                                   void* user) {
  return yonder_on_prefixed_notification(context, "", 0, callback, user);
}

yonder_code yonder_on_prefixed_notification(
    const yonder_context* context, const void* prefix, size_t prefix_size,
    void (*callback)(void* user, yonder_notification* notification), void* user) {
  return attempt([&] {
    YONDER_GIVEN(callback);
    const std::string_view start(static_cast<const char*>(YONDER_GIVEN(prefix)), prefix_size);
    YONDER_GIVEN(context)->value.on_notification(start,
                                                 [callback, user](Notification notification) {
                                                   callback(user, to_c(std::move(notification)));
                                                 });
  });
}

const char* yonder_notification_message(const yonder_notification* notification, size_t* size) {
  if (size != nullptr) {
    *size = notification != nullptr ? notification->message.size() : 0;
  }
  return notification != nullptr ? notification->message.c_str() : "";
}

const yonder_peer* yonder_notification_sender(const yonder_notification* notification) {
  return notification != nullptr ? &notification->sender : nullptr;
}

void yonder_notification_destroy(yonder_notification* notification) { delete notification; }
