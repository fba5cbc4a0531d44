/* Yonder's C99 interface: its stable binary interface, for C and for other languages.
 *
 * Each function does what its C++ namesake does, and the C++ headers state the contracts.
 * - A function that can fail returns a yonder_code, and then leaves its outputs alone.
 * - Each handle that it gives is freed with its *_destroy function, in any order. Those take NULL.
 * - A struct that can grow starts with its size. Make one with YONDER_STRUCT, which zeroes the
 * rest. Zero always stands for the default, and so does a NULL pointer to options.
 * - Times are in nanoseconds.
 * - A string from a handle lasts as long as that handle, unless its function says otherwise. */
#ifndef YONDER_YONDER_H
#define YONDER_YONDER_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

#define YONDER_C_API __attribute__((visibility("default")))
/* As in `YONDER_STRUCT(yonder_context_options, options);`. */
#ifdef __cplusplus
#define YONDER_STRUCT(type, name) \
  type name{};                    \
  (name).struct_size = sizeof(type)
#else
#define YONDER_STRUCT(type, name) type name = {.struct_size = sizeof(type)}
#endif
#define YONDER_FOREVER INT64_MAX

#ifdef __cplusplus
extern "C" {
#endif

typedef enum yonder_code {
  YONDER_OK = 0,
  YONDER_ERROR_INVALID_ARGUMENT = 1,
  YONDER_ERROR_OUT_OF_RANGE = 2,
  YONDER_ERROR_ACCESS_DENIED = 3,
  YONDER_ERROR_NOT_FOUND = 4,
  YONDER_ERROR_ALREADY_EXISTS = 5,
  YONDER_ERROR_REGION_CLOSED = 6,
  YONDER_ERROR_CONNECTION_REFUSED = 7,
  YONDER_ERROR_ADDRESS_IN_USE = 8,
  YONDER_ERROR_UNREACHABLE = 9,
  YONDER_ERROR_NO_PROVIDER = 10,
  YONDER_ERROR_INCOMPATIBLE_PEER = 11,
  YONDER_ERROR_AUTHENTICATION_FAILED = 12,
  YONDER_ERROR_DISCONNECTED = 13,
  YONDER_ERROR_TIMED_OUT = 14,
  YONDER_ERROR_CANCELLED = 15,
  YONDER_ERROR_CONTEXT_CLOSED = 16,
  YONDER_ERROR_NO_DEVICE = 17,
  YONDER_ERROR_OUT_OF_RESOURCES = 18,
  YONDER_ERROR_LIMIT_EXCEEDED = 19,
  YONDER_ERROR_FALLBACK_REFUSED = 20,
  YONDER_ERROR_DEVICE_FAILURE = 21,
  YONDER_ERROR_FABRIC_FAILURE = 22,
  YONDER_ERROR_SYSTEM_FAILURE = 23,
  YONDER_ERROR_UNSUPPORTED = 24
} yonder_code;

/* These are passed as int32_t. */
enum {
  YONDER_MEMORY_HOST = 0,
  YONDER_MEMORY_CUDA = 1,
  YONDER_MEMORY_HIP = 2,
  YONDER_MEMORY_SIM = 3
};
enum { YONDER_ACCESS_READ = 1, YONDER_ACCESS_WRITE = 2, YONDER_ACCESS_READ_WRITE = 3 };
enum {
  YONDER_ROUTE_DIRECT = 0,
  YONDER_ROUTE_LOCAL = 1,
  YONDER_ROUTE_PACKED = 2,
  YONDER_ROUTE_BOUNCED = 3,
  YONDER_ROUTE_STAGED = 4
};
enum { YONDER_STATUS_PENDING = 0, YONDER_STATUS_DONE = 1, YONDER_STATUS_FAILED = 2 };
enum { YONDER_DEFAULT = 0, YONDER_SWITCH_OFF = 1, YONDER_SWITCH_ON = 2 };
enum {
  YONDER_LOG_OFF = 1,
  YONDER_LOG_ERROR = 2,
  YONDER_LOG_WARN = 3,
  YONDER_LOG_INFO = 4,
  YONDER_LOG_DEBUG = 5
};
enum {
  YONDER_ATOMIC_FETCH_ADD = 0,
  YONDER_ATOMIC_EXCHANGE = 1,
  YONDER_ATOMIC_COMPARE_EXCHANGE = 2
};

typedef struct yonder_context yonder_context;
typedef struct yonder_buffer yonder_buffer;
typedef struct yonder_registration yonder_registration;
typedef struct yonder_region yonder_region;
typedef struct yonder_descriptor yonder_descriptor;
typedef struct yonder_peer yonder_peer;
typedef struct yonder_remote yonder_remote;
typedef struct yonder_mapping yonder_mapping;
typedef struct yonder_batch yonder_batch;
typedef struct yonder_table yonder_table;
typedef struct yonder_transfer yonder_transfer;
typedef struct yonder_notification yonder_notification;

typedef struct yonder_memory {
  int32_t kind;
  int32_t device;
} yonder_memory;

typedef struct yonder_stream {
  yonder_memory gpu;
  void* handle;
} yonder_stream;

typedef struct yonder_piece {
  uint64_t remote_offset;
  uint64_t local_offset;
  uint64_t size;
} yonder_piece;

typedef struct yonder_table_entry {
  uint64_t offset;
  uint64_t size;
} yonder_table_entry;

typedef struct yonder_array_layout {
  size_t struct_size;
  uint64_t item_size; /* By default 1. */
  size_t axes;
  const uint64_t* shape;
  const int64_t* strides; /* In bytes. NULL for a row-major array. */
  uint64_t offset;
} yonder_array_layout;

typedef struct yonder_context_options {
  size_t struct_size;
  const char* listen;
  const char* provider;
  const char* nics; /* Separated by commas. */
  const char* token;
  int32_t insecure;
  int32_t local; /* YONDER_SWITCH_OFF or YONDER_SWITCH_ON. */
  uint32_t lanes;
  uint32_t notification_limit;
  uint64_t staging_limit;
  uint64_t pack_below; /* 1 packs nothing. */
  int64_t timeout;
  int64_t peer_timeout;
  int64_t close_timeout;
  int64_t log_level;
  void (*log)(void* user, int32_t level, const char* line);
  void* log_user;
  int64_t reserved; /* Must be 0. */
  const char* advertise;
  const char* data_ports;
  int64_t require_rdma;
  const char* local_directory;
} yonder_context_options;

typedef struct yonder_transfer_options {
  size_t struct_size;
  int64_t timeout;
  int64_t refuse_fallback;
  const yonder_stream* after;
  const void* notify; /* NULL for no notification. */
  size_t notify_size;
} yonder_transfer_options;

typedef struct yonder_region_spec {
  size_t struct_size;
  const char* name;
  void* data;
  uint64_t size;
  int64_t access; /* By default YONDER_ACCESS_READ. */
  const void* metadata;
  size_t metadata_size;
} yonder_region_spec;

/* The library fills these four in, as far as struct_size reaches. */

typedef struct yonder_region_info {
  size_t struct_size;
  const char* name;
  size_t name_size;
  const char* metadata;
  size_t metadata_size;
  uint64_t size;
  int64_t access;
  yonder_memory memory;
  uint64_t owner;
  uint64_t id;
  size_t key_count;
} yonder_region_info;

typedef struct yonder_path {
  size_t struct_size;
  int32_t route;
  int32_t initiator;
  int32_t owner;
  uint32_t lanes;
  const char* provider;
  const char* reason;
  const char* text; /* All of it in one line. */
} yonder_path;

typedef struct yonder_times {
  size_t struct_size;
  int64_t queued;
  int64_t moving;
} yonder_times;

typedef struct yonder_counters {
  size_t struct_size;
  uint64_t transfers[8]; /* By route. */
  uint64_t bytes[8];
  uint64_t failed;
  int64_t total_latency;
  int64_t max_latency;
} yonder_counters;

YONDER_C_API const char* yonder_version(void);
/* The cause and remedy of this thread's last failure. It lasts until the next one. */
YONDER_C_API const char* yonder_last_error(void);
YONDER_C_API const char* yonder_code_name(int32_t code);

YONDER_C_API yonder_code yonder_memory_parse(const char* text, yonder_memory* memory);
YONDER_C_API yonder_code yonder_memory_best_gpu(yonder_memory* memory);
YONDER_C_API yonder_code yonder_memory_of(const void* pointer, yonder_memory* memory);
/* Stores up to `capacity` of them, and gives how many there are. */
YONDER_C_API yonder_code yonder_memory_available(yonder_memory* memories, size_t capacity,
                                                 size_t* count);
YONDER_C_API yonder_code yonder_copy(void* to, const void* from, uint64_t size);

YONDER_C_API yonder_code yonder_context_create(const yonder_context_options* options,
                                               yonder_context** context);
YONDER_C_API void yonder_context_destroy(yonder_context* context);
YONDER_C_API const char* yonder_context_address(const yonder_context* context);
YONDER_C_API yonder_code yonder_context_identity(const yonder_context* context, uint64_t* identity);
YONDER_C_API yonder_code yonder_context_counters(const yonder_context* context,
                                                 yonder_counters* counters);
/* The text lasts until this thread asks for metrics again, from any context or peer. */
YONDER_C_API yonder_code yonder_context_metrics(const yonder_context* context, const char** text);
YONDER_C_API yonder_code yonder_context_staging_bytes(const yonder_context* context,
                                                      uint64_t* bytes);
YONDER_C_API yonder_code yonder_context_event_fd(const yonder_context* context, int* fd);
/* Sets `found` to 0 or 1. */
YONDER_C_API yonder_code yonder_context_take_ended(const yonder_context* context, uint64_t* tag,
                                                   int* found);

YONDER_C_API yonder_code yonder_allocate(const yonder_context* context, uint64_t size,
                                         yonder_memory memory, yonder_buffer** buffer);
YONDER_C_API void* yonder_buffer_data(const yonder_buffer* buffer);
YONDER_C_API uint64_t yonder_buffer_size(const yonder_buffer* buffer);
YONDER_C_API void yonder_buffer_destroy(yonder_buffer* buffer);
YONDER_C_API yonder_code yonder_register(const yonder_context* context, void* data, uint64_t size,
                                         yonder_registration** registration);
YONDER_C_API void yonder_registration_destroy(yonder_registration* registration);

YONDER_C_API yonder_code yonder_expose(const yonder_context* context, const char* name, void* data,
                                       uint64_t size, int32_t access, yonder_region** region);
/* `specs` and `regions` are arrays of `count`. */
YONDER_C_API yonder_code yonder_expose_all(const yonder_context* context,
                                           const yonder_region_spec* specs, size_t count,
                                           yonder_region** regions);
YONDER_C_API yonder_code yonder_region_descriptor(const yonder_region* region,
                                                  yonder_descriptor** descriptor);
/* `expected` matters only to YONDER_ATOMIC_COMPARE_EXCHANGE. */
YONDER_C_API yonder_code yonder_region_atomic(const yonder_region* region, int32_t operation,
                                              uint64_t offset, uint64_t expected, uint64_t value,
                                              uint64_t* old_value);
YONDER_C_API void yonder_region_begin_close(yonder_region* region);
/* Closes it. */
YONDER_C_API void yonder_region_destroy(yonder_region* region);

YONDER_C_API yonder_code yonder_descriptor_info(const yonder_descriptor* descriptor,
                                                yonder_region_info* info);
/* `raw_size` is 0 unless the provider has raw keys. */
YONDER_C_API yonder_code yonder_descriptor_key(const yonder_descriptor* descriptor, size_t index,
                                               uint64_t* base, uint64_t* key, const void** raw,
                                               size_t* raw_size);
/* The bytes last as long as the descriptor. */
YONDER_C_API yonder_code yonder_descriptor_serialize(const yonder_descriptor* descriptor,
                                                     const void** bytes, size_t* size);
YONDER_C_API yonder_code yonder_descriptor_deserialize(const void* bytes, size_t size,
                                                       yonder_descriptor** descriptor);
YONDER_C_API void yonder_descriptor_destroy(yonder_descriptor* descriptor);

YONDER_C_API yonder_code yonder_connect(const yonder_context* context, const char* address,
                                        int64_t timeout, yonder_peer** peer);
YONDER_C_API yonder_code yonder_accept(const yonder_context* context, int64_t timeout,
                                       yonder_peer** peer);
YONDER_C_API const char* yonder_peer_address(const yonder_peer* peer);
/* These two wait while the peer is connecting. If that fails, the provider is empty. */
YONDER_C_API const char* yonder_peer_provider(const yonder_peer* peer);
YONDER_C_API yonder_code yonder_peer_identity(const yonder_peer* peer, uint64_t* identity);
YONDER_C_API yonder_code yonder_peer_counters(const yonder_peer* peer, yonder_counters* counters);
/* The text lasts as that of yonder_context_metrics does. */
YONDER_C_API yonder_code yonder_peer_metrics(const yonder_peer* peer, const char** text);
/* Calls `visit` for each named region. The descriptor lasts for that call. */
YONDER_C_API yonder_code yonder_peer_list(const yonder_peer* peer,
                                          void (*visit)(void* user,
                                                        const yonder_descriptor* descriptor),
                                          void* user);
/* Returns 1 if it has ended within `patience`, which may be 0. */
YONDER_C_API int yonder_peer_wait_for_disconnect(const yonder_peer* peer, int64_t patience);
YONDER_C_API yonder_code yonder_peer_disconnect(const yonder_peer* peer);
YONDER_C_API void yonder_peer_destroy(yonder_peer* peer);

YONDER_C_API yonder_code yonder_open(const yonder_peer* peer, const char* name,
                                     yonder_remote** remote);
YONDER_C_API yonder_code yonder_open_all(const yonder_peer* peer, const char* const* names,
                                         size_t count, yonder_remote** remotes);
YONDER_C_API yonder_code yonder_open_descriptors(const yonder_peer* peer,
                                                 yonder_descriptor* const* descriptors,
                                                 size_t count, yonder_remote** remotes);
/* Waits while the region is being opened, and returns 0 if that fails. */
YONDER_C_API uint64_t yonder_remote_size(const yonder_remote* remote);
/* Returns 1 if the owner has closed the region, or the connection has ended. */
YONDER_C_API int yonder_remote_closed(const yonder_remote* remote);
YONDER_C_API yonder_code yonder_remote_descriptor(const yonder_remote* remote,
                                                  yonder_descriptor** descriptor);
YONDER_C_API yonder_code yonder_remote_atomic(const yonder_remote* remote, int32_t operation,
                                              uint64_t offset, uint64_t expected, uint64_t value,
                                              uint64_t* old_value);
YONDER_C_API void yonder_remote_destroy(yonder_remote* remote);

/* `gpu` may be NULL. Where the region cannot be mapped, the mapping has a reason and no data. */
YONDER_C_API yonder_code yonder_map(const yonder_remote* remote, const yonder_memory* gpu,
                                    yonder_mapping** mapping);
YONDER_C_API void* yonder_mapping_data(const yonder_mapping* mapping);
YONDER_C_API const char* yonder_mapping_reason(const yonder_mapping* mapping);
YONDER_C_API void yonder_mapping_destroy(yonder_mapping* mapping);

YONDER_C_API yonder_code yonder_batch_create(yonder_batch** batch);
YONDER_C_API yonder_code yonder_batch_add(yonder_batch* batch, const yonder_remote* remote,
                                          void* local, uint64_t local_size,
                                          const yonder_piece* pieces, size_t count);
YONDER_C_API yonder_code yonder_batch_add_strided(yonder_batch* batch, const yonder_remote* remote,
                                                  void* local, uint64_t local_size,
                                                  yonder_piece first, uint64_t count,
                                                  uint64_t remote_stride, uint64_t local_stride);
YONDER_C_API yonder_code yonder_batch_add_pages(yonder_batch* batch, const yonder_remote* remote,
                                                void* local, uint64_t local_size,
                                                uint64_t page_size, const uint64_t* remote_pages,
                                                const uint64_t* local_pages, size_t count);
YONDER_C_API yonder_code yonder_batch_add_array(yonder_batch* batch, const yonder_remote* remote,
                                                const yonder_array_layout* there, void* local,
                                                uint64_t local_size,
                                                const yonder_array_layout* here);
YONDER_C_API yonder_code yonder_batch_add_array_pages(
    yonder_batch* batch, const yonder_remote* remote, const yonder_array_layout* there, void* local,
    uint64_t local_size, const yonder_array_layout* here, const uint64_t* remote_pages,
    const uint64_t* local_pages, size_t count);
YONDER_C_API size_t yonder_batch_piece_count(const yonder_batch* batch);
YONDER_C_API uint64_t yonder_batch_byte_count(const yonder_batch* batch);
YONDER_C_API void yonder_batch_clear(yonder_batch* batch);
YONDER_C_API void yonder_batch_destroy(yonder_batch* batch);

YONDER_C_API yonder_code yonder_table_create(yonder_table** table);
YONDER_C_API yonder_code yonder_table_add(yonder_table* table, const yonder_remote* remote,
                                          const yonder_array_layout* there, void* local,
                                          uint64_t local_size, const yonder_array_layout* here);
YONDER_C_API yonder_code yonder_table_add_remote(yonder_table* table, const yonder_remote* remote,
                                                 const yonder_array_layout* rows);
YONDER_C_API yonder_code yonder_table_add_local(yonder_table* table, void* local,
                                                uint64_t local_size,
                                                const yonder_array_layout* rows);
YONDER_C_API yonder_code yonder_table_add_remote_entries(yonder_table* table,
                                                         const yonder_remote* remote,
                                                         const yonder_table_entry* entries,
                                                         size_t count);
YONDER_C_API yonder_code yonder_table_add_local_entries(yonder_table* table, void* local,
                                                        uint64_t local_size,
                                                        const yonder_table_entry* entries,
                                                        size_t count);
YONDER_C_API uint64_t yonder_table_remote_count(const yonder_table* table);
YONDER_C_API uint64_t yonder_table_local_count(const yonder_table* table);
YONDER_C_API yonder_code yonder_table_select(const yonder_table* table,
                                             const uint32_t* remote_indices,
                                             const uint32_t* local_indices, size_t count,
                                             yonder_batch** batch);
YONDER_C_API void yonder_table_destroy(yonder_table* table);

/* These five fail only for a bad handle or bad options. The transfer reports all else. */
YONDER_C_API yonder_code yonder_read(const yonder_remote* remote, uint64_t offset, void* to,
                                     uint64_t size, const yonder_transfer_options* options,
                                     yonder_transfer** transfer);
YONDER_C_API yonder_code yonder_write(const yonder_remote* remote, uint64_t offset,
                                      const void* from, uint64_t size,
                                      const yonder_transfer_options* options,
                                      yonder_transfer** transfer);
YONDER_C_API yonder_code yonder_read_batch(const yonder_peer* peer, const yonder_batch* batch,
                                           const yonder_transfer_options* options,
                                           yonder_transfer** transfer);
YONDER_C_API yonder_code yonder_write_batch(const yonder_peer* peer, const yonder_batch* batch,
                                            const yonder_transfer_options* options,
                                            yonder_transfer** transfer);
YONDER_C_API yonder_code yonder_notify(const yonder_peer* peer, const void* message, size_t size,
                                       const yonder_transfer_options* options,
                                       yonder_transfer** transfer);

/* These four return at once, and `operation` reports how they went. Use it with the functions for
 * transfers, or pass NULL. Unlike a transfer, it runs on when its handle is destroyed. The peer and
 * the remote can be used at once, as those from Future::early can. */
YONDER_C_API yonder_code yonder_connect_async(const yonder_context* context, const char* address,
                                              int64_t timeout, yonder_peer** peer,
                                              yonder_transfer** operation);
YONDER_C_API yonder_code yonder_open_async(const yonder_peer* peer, const char* name,
                                           yonder_remote** remote, yonder_transfer** operation);
YONDER_C_API yonder_code yonder_open_descriptor_async(const yonder_peer* peer,
                                                      const yonder_descriptor* descriptor,
                                                      yonder_remote** remote,
                                                      yonder_transfer** operation);
YONDER_C_API yonder_code yonder_remote_atomic_async(const yonder_remote* remote, int32_t kind,
                                                    uint64_t offset, uint64_t expected,
                                                    uint64_t value, yonder_transfer** operation);
/* Waits for the end of an atomic, and gives the word's old value. */
YONDER_C_API yonder_code yonder_transfer_old_value(const yonder_transfer* operation,
                                                   uint64_t* old_value);

/* Waits for the end, and returns how it went. A `timeout` other than 0 ends it after that long. */
YONDER_C_API yonder_code yonder_transfer_wait(const yonder_transfer* transfer, int64_t timeout);
/* Returns its status after waiting at most `patience`, which may be 0. */
YONDER_C_API int32_t yonder_transfer_wait_for(const yonder_transfer* transfer, int64_t patience);
/* Sets `held`, unless that is NULL, to 0 if this call did the waiting, and else to 1. */
YONDER_C_API yonder_code yonder_transfer_wait_in(const yonder_transfer* transfer,
                                                 yonder_stream stream, int kernels_are_loaded,
                                                 int* held);
/* The path's strings last until this thread asks for another path. */
YONDER_C_API yonder_code yonder_transfer_path(const yonder_transfer* transfer, yonder_path* path);
YONDER_C_API yonder_code yonder_transfer_times(const yonder_transfer* transfer,
                                               yonder_times* times);
YONDER_C_API yonder_code yonder_transfer_cancel(const yonder_transfer* transfer);
/* `message` is empty on success, and lasts for that call. */
YONDER_C_API yonder_code yonder_transfer_on_end(const yonder_transfer* transfer,
                                                void (*callback)(void* user, yonder_code code,
                                                                 const char* message),
                                                void* user);
YONDER_C_API yonder_code yonder_transfer_report_end(const yonder_transfer* transfer, uint64_t tag);
/* Frees the handle, and lets the transfer run on. */
YONDER_C_API void yonder_transfer_detach(yonder_transfer* transfer);
/* Cancels it if it is pending, and waits for its end. */
YONDER_C_API void yonder_transfer_destroy(yonder_transfer* transfer);

/* Gives NULL if none comes within `patience`, which may be 0. */
YONDER_C_API yonder_code yonder_receive(const yonder_context* context, int64_t patience,
                                        yonder_notification** notification);
/* The callback owns each notification. */
YONDER_C_API yonder_code yonder_on_notification(const yonder_context* context,
                                                void (*callback)(void* user,
                                                                 yonder_notification* notification),
                                                void* user);
/* Like that, for the notifications that begin with `prefix`. They reach nothing else. */
YONDER_C_API yonder_code yonder_on_prefixed_notification(
    const yonder_context* context, const void* prefix, size_t prefix_size,
    void (*callback)(void* user, yonder_notification* notification), void* user);
/* It is followed by a zero byte. `size` may be NULL. */
YONDER_C_API const char* yonder_notification_message(const yonder_notification* notification,
                                                     size_t* size);
/* The peer is the notification's, and lasts as long. */
YONDER_C_API const yonder_peer* yonder_notification_sender(const yonder_notification* notification);
YONDER_C_API void yonder_notification_destroy(yonder_notification* notification);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
