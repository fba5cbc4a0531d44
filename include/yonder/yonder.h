/// @file
/// Yonder's C99 interface. It is the stable binary interface, for C and for other languages.
///
/// Start with yonder_context_create(). An owner then calls yonder_expose(), and an initiator calls
/// yonder_connect(), yonder_open(), yonder_read() and yonder_transfer_wait(). Each handle stands
/// for a C++ class, whose description gives the full rules for lifetimes, threads and completion.
///
/// - A function that can fail returns a #yonder_code, and *gives* its results through its last
///   arguments. After a failure these are unchanged, and yonder_last_error() has the message.
/// - Free each handle that a function gives with the matching `_destroy` function, in any order.
///   Those functions accept NULL.
/// - A struct that a later release may extend starts with its size. Declare it with #YONDER_STRUCT,
///   also if the library is to fill it in; the library writes only as far as `struct_size` reaches.
/// - Zero in an option or a `timeout` stands for the default. So does a NULL pointer to options.
/// - Times are in nanoseconds.
/// - A string from a handle lasts as long as that handle, unless its function says otherwise.

#ifndef YONDER_YONDER_H
#define YONDER_YONDER_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

/// Marks the functions that libyonder exports.
#define YONDER_C_API __attribute__((visibility("default")))
#ifdef __cplusplus
#define YONDER_STRUCT(type, name) \
  type name{};                    \
  (name).struct_size = sizeof(type)
#else
/// Declares a variable of a struct type, sets its `struct_size` and zeroes its other fields, as in
/// `YONDER_STRUCT(yonder_context_options, options);`.
#define YONDER_STRUCT(type, name) type name = {.struct_size = sizeof(type)}
#endif
/// A time-out or a patience that never runs out.
#define YONDER_FOREVER INT64_MAX

#ifdef __cplusplus
extern "C" {
#endif

/// Success, or why a call failed. yonder::ErrorCode explains each error.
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

/// The values of yonder_memory::kind. Functions take these and the later constants as `int32_t`.
enum {
  YONDER_MEMORY_HOST = 0,
  YONDER_MEMORY_CUDA = 1,
  YONDER_MEMORY_HIP = 2,
  YONDER_MEMORY_SIM = 3
};
/// What peers may do to a region.
enum { YONDER_ACCESS_READ = 1, YONDER_ACCESS_WRITE = 2, YONDER_ACCESS_READ_WRITE = 3 };
/// The ways for a transfer's bytes to travel, which yonder::Route explains.
enum {
  YONDER_ROUTE_DIRECT = 0,
  YONDER_ROUTE_LOCAL = 1,
  YONDER_ROUTE_PACKED = 2,
  YONDER_ROUTE_BOUNCED = 3,
  YONDER_ROUTE_STAGED = 4
};
/// The results of yonder_transfer_wait_for().
enum { YONDER_STATUS_PENDING = 0, YONDER_STATUS_DONE = 1, YONDER_STATUS_FAILED = 2 };
/// The values of an option that is on, off or left at its default.
enum { YONDER_DEFAULT = 0, YONDER_SWITCH_OFF = 1, YONDER_SWITCH_ON = 2 };
/// How much a context logs. Each level includes the levels before it.
enum {
  YONDER_LOG_OFF = 1,
  YONDER_LOG_ERROR = 2,
  YONDER_LOG_WARN = 3,
  YONDER_LOG_INFO = 4,
  YONDER_LOG_DEBUG = 5
};
/// The atomic operations. yonder::RemoteRegion::fetch_add gives their rules.
enum {
  YONDER_ATOMIC_FETCH_ADD = 0,
  YONDER_ATOMIC_EXCHANGE = 1,
  YONDER_ATOMIC_COMPARE_EXCHANGE = 2
};

/// One instance of Yonder: a yonder::Context.
typedef struct yonder_context yonder_context;
/// Memory that Yonder has allocated: a yonder::Buffer.
typedef struct yonder_buffer yonder_buffer;
/// Keeps your own memory registered with the NICs: a yonder::Registration.
typedef struct yonder_registration yonder_registration;
/// Memory that this process exposes: a yonder::Region.
typedef struct yonder_region yonder_region;
/// Identifies and describes a region: a yonder::Descriptor.
typedef struct yonder_descriptor yonder_descriptor;
/// A connection to another context: a yonder::Peer.
typedef struct yonder_peer yonder_peer;
/// A peer's region that this process has opened: a yonder::RemoteRegion.
typedef struct yonder_remote yonder_remote;
/// A pointer to a peer's region on the same host: a yonder::Mapping.
typedef struct yonder_mapping yonder_mapping;
/// A list of pieces that moves as one transfer: a yonder::Batch. It is not thread-safe.
typedef struct yonder_batch yonder_batch;
/// Numbered entries from which to make batches: a yonder::Table. Adding is not thread-safe.
typedef struct yonder_table yonder_table;
/// A transfer or another operation in the background: a yonder::Transfer or a yonder::Future.
typedef struct yonder_transfer yonder_transfer;
/// A message from a peer: a yonder::Notification.
typedef struct yonder_notification yonder_notification;

/// Names host memory, or the memory of one GPU.
typedef struct yonder_memory {
  int32_t kind;    ///< One of the `YONDER_MEMORY_` constants.
  int32_t device;  ///< The GPU's number, as CUDA or HIP counts them.
} yonder_memory;

/// One of the application's streams on a CUDA or HIP GPU.
typedef struct yonder_stream {
  yonder_memory gpu;  ///< The GPU that the stream belongs to.
  void* handle;       ///< A cudaStream_t or hipStream_t. NULL is the default stream.
} yonder_stream;

/// A contiguous range of bytes to move, given by its place at both ends.
typedef struct yonder_piece {
  uint64_t remote_offset;  ///< Bytes from the start of the remote region.
  uint64_t local_offset;   ///< Bytes from the start of the local memory.
  uint64_t size;           ///< The length in bytes.
} yonder_piece;

/// A contiguous range of a region or of local memory.
typedef struct yonder_table_entry {
  uint64_t offset;  ///< Bytes from the start of that region or memory.
  uint64_t size;    ///< The length in bytes.
} yonder_table_entry;

/// Says where the items of a multidimensional array lie. yonder::ArrayLayout says when the layouts
/// at the two ends of a transfer match.
typedef struct yonder_array_layout {
  size_t struct_size;      ///< Set by #YONDER_STRUCT.
  uint64_t item_size;      ///< The bytes of one item; by default 1.
  size_t axes;             ///< The length of `shape` and of `strides`.
  const uint64_t* shape;   ///< The number of items along each axis.
  const int64_t* strides;  ///< Bytes between items along each axis, or NULL if row-major.
  uint64_t offset;         ///< Bytes before the item whose indices are all 0.
} yonder_array_layout;

/// The settings of a context. yonder::ContextOptions gives each option's default, its environment
/// variable and its details.
typedef struct yonder_context_options {
  size_t struct_size;           ///< Set by #YONDER_STRUCT.
  const char* listen;           ///< The "HOST:PORT" on which to accept peers.
  const char* provider;         ///< The providers that may be used, such as "verbs,tcp".
  const char* nics;             ///< The network cards to use, separated by commas.
  const char* token;            ///< A secret that two peers must share.
  int32_t insecure;             ///< 1 permits listening beyond loopback without a token.
  int32_t local;                ///< Turns the local path on or off: a `YONDER_SWITCH_` value.
  uint32_t lanes;               ///< The most parallel connections to one peer.
  uint32_t notification_limit;  ///< How many notifications may wait to be received.
  uint64_t staging_limit;       ///< The most bytes of pinned host memory for slots.
  uint64_t pack_below;          ///< Smaller pieces are packed. 1 packs nothing.
  int64_t timeout;              ///< How long an operation may take by default.
  int64_t peer_timeout;         ///< How long a peer may be silent.
  int64_t close_timeout;        ///< How long closing a region waits for a silent peer.
  int64_t log_level;            ///< One of the `YONDER_LOG_` constants.
  /// Takes the log's lines in place of standard error, on any thread. It must not call Yonder.
  void (*log)(void* user, int32_t level, const char* line);
  void* log_user;               ///< Passed to `log` as `user`.
  int64_t reserved;             ///< Must be 0.
  const char* advertise;        ///< The "HOST" or "HOST:PORT" to give to peers.
  const char* data_ports;       ///< The ports that providers listen on, such as "7472-7487".
  int64_t require_rdma;         ///< 1 makes a connection fail if it would use no RDMA NIC.
  const char* local_directory;  ///< A directory that containers on one host share.
} yonder_context_options;

/// The settings of one transfer. yonder::TransferOptions gives the details.
typedef struct yonder_transfer_options {
  size_t struct_size;          ///< Set by #YONDER_STRUCT.
  int64_t timeout;             ///< The transfer fails if it takes longer than this.
  int64_t refuse_fallback;     ///< 1 makes the transfer fail instead of taking a slower path.
  const yonder_stream* after;  ///< The transfer begins after the work now in this stream.
  const void* notify;          ///< A notification for the owner after the data, or NULL.
  size_t notify_size;          ///< The bytes of `notify`, up to 1 MiB.
} yonder_transfer_options;

/// Describes one region for yonder_expose_all().
typedef struct yonder_region_spec {
  size_t struct_size;    ///< Set by #YONDER_STRUCT.
  const char* name;      ///< If this is NULL or empty, only the descriptor opens the region.
  void* data;            ///< The memory, which must stay allocated until the region is closed.
  uint64_t size;         ///< The bytes at `data`.
  int64_t access;        ///< What peers may do; by default `YONDER_ACCESS_READ`.
  const void* metadata;  ///< Bytes of your own, which peers find in the descriptor.
  size_t metadata_size;  ///< The bytes of `metadata`, up to 1,024.
} yonder_region_spec;

/// The contents of a descriptor, which yonder_descriptor_info() fills in.
typedef struct yonder_region_info {
  size_t struct_size;    ///< Set by #YONDER_STRUCT.
  const char* name;      ///< Empty for a region that only its descriptor opens.
  size_t name_size;      ///< The bytes of `name`, without the final zero.
  const char* metadata;  ///< The owner's yonder_region_spec::metadata.
  size_t metadata_size;  ///< The bytes of `metadata`.
  uint64_t size;         ///< The region's length in bytes.
  int64_t access;        ///< One of the `YONDER_ACCESS_` constants.
  yonder_memory memory;  ///< Where the owner keeps the bytes.
  uint64_t owner;        ///< The identity of the owner's context.
  uint64_t id;           ///< A random number that identifies the region.
  size_t key_count;      ///< How many keys yonder_descriptor_key() can give.
} yonder_region_info;

/// How a transfer's bytes travelled, which yonder_transfer_path() fills in. See yonder::Path.
typedef struct yonder_path {
  size_t struct_size;    ///< Set by #YONDER_STRUCT.
  int32_t route;         ///< The route of the whole transfer: a `YONDER_ROUTE_` constant.
  int32_t initiator;     ///< The route that most bytes took in this process.
  int32_t owner;         ///< The route that most bytes took at the owner.
  uint32_t lanes;        ///< How many parallel connections carried bytes.
  const char* provider;  ///< The connection's provider, such as "verbs" or "tcp".
  const char* reason;    ///< Why no faster path was taken. Empty if this was no fallback.
  const char* text;      ///< A description of the whole path, in one line.
} yonder_path;

/// Where a transfer's time went, which yonder_transfer_times() fills in. See yonder::Times.
typedef struct yonder_times {
  size_t struct_size;  ///< Set by #YONDER_STRUCT.
  int64_t queued;      ///< The time before the first bytes moved.
  int64_t moving;      ///< The time from the first bytes to the end.
} yonder_times;

/// Totals of the transfers that this side has started and that have ended.
typedef struct yonder_counters {
  size_t struct_size;     ///< Set by #YONDER_STRUCT.
  uint64_t transfers[8];  ///< The successful transfers, indexed by `YONDER_ROUTE_` constants.
  uint64_t bytes[8];      ///< Their bytes, indexed in the same way.
  uint64_t failed;        ///< The transfers that failed, timed out or were cancelled.
  int64_t total_latency;  ///< The sum of the successful transfers' times.
  int64_t max_latency;    ///< The longest time that a successful transfer took.
} yonder_counters;

/// Returns the version of the loaded library, such as "0.1.0".
YONDER_C_API const char* yonder_version(void);
/// Returns the cause and remedy of this thread's last failure. The text lasts until this thread's
/// next failure.
YONDER_C_API const char* yonder_last_error(void);
/// Returns the name of a #yonder_code, such as "out_of_range".
YONDER_C_API const char* yonder_code_name(int32_t code);

/// Parses "host", "cuda[:N]", "hip[:N]", "sim" or "auto", as yonder::Memory::parse does.
YONDER_C_API yonder_code yonder_memory_parse(const char* text, yonder_memory* memory);
/// Gives the first CUDA GPU, or else the first HIP GPU, or else the simulated GPU.
YONDER_C_API yonder_code yonder_memory_best_gpu(yonder_memory* memory);
/// Gives the GPU that `pointer` points into, or host memory for any other pointer.
YONDER_C_API yonder_code yonder_memory_of(const void* pointer, yonder_memory* memory);
/// Lists host memory, every GPU that is present, and the simulated GPU. It stores at most
/// `capacity` of them, and sets `count` to the number that there are.
YONDER_C_API yonder_code yonder_memory_available(yonder_memory* memories, size_t capacity,
                                                 size_t* count);
/// Copies between any two kinds of memory in this process, and returns when the bytes are there.
YONDER_C_API yonder_code yonder_copy(void* to, const void* from, uint64_t size);

/// Creates a context. It accepts connections at once if the option `listen` is set.
YONDER_C_API yonder_code yonder_context_create(const yonder_context_options* options,
                                               yonder_context** context);
/// Disconnects all peers, and ends all transfers with `YONDER_ERROR_CONTEXT_CLOSED`. Buffers stay
/// valid.
YONDER_C_API void yonder_context_destroy(yonder_context* context);
/// Returns the "HOST:PORT" that peers connect to, or "" if the context does not listen.
YONDER_C_API const char* yonder_context_address(const yonder_context* context);
/// Gives the random number that identifies the context to its peers.
YONDER_C_API yonder_code yonder_context_identity(const yonder_context* context, uint64_t* identity);
/// Gives the totals of the context's transfers with all peers, past and present.
YONDER_C_API yonder_code yonder_context_counters(const yonder_context* context,
                                                 yonder_counters* counters);
/// Gives the context's metrics in Prometheus's text format. The text lasts until this thread asks
/// for metrics again, from any context or peer.
YONDER_C_API yonder_code yonder_context_metrics(const yonder_context* context, const char** text);
/// Gives the bytes of pinned host memory that the context has allocated for its slots.
YONDER_C_API yonder_code yonder_context_staging_bytes(const yonder_context* context,
                                                      uint64_t* bytes);
/// Gives a file descriptor for poll or epoll. It is readable while yonder_receive() or
/// yonder_context_take_ended() has something to give. Do not read from it or close it.
YONDER_C_API yonder_code yonder_context_event_fd(const yonder_context* context, int* fd);
/// Gives the tag of one transfer that has ended, and never blocks. It sets `found` to 1 if a tag
/// was waiting, and otherwise to 0. A transfer gets its tag from yonder_transfer_report_end().
YONDER_C_API yonder_code yonder_context_take_ended(const yonder_context* context, uint64_t* tag,
                                                   int* found);

/// Allocates host or GPU memory that takes the fastest paths. Its contents are unspecified.
YONDER_C_API yonder_code yonder_allocate(const yonder_context* context, uint64_t size,
                                         yonder_memory memory, yonder_buffer** buffer);
/// Returns the address of the first byte. The processor cannot dereference it in GPU memory.
YONDER_C_API void* yonder_buffer_data(const yonder_buffer* buffer);
/// Returns the buffer's length in bytes.
YONDER_C_API uint64_t yonder_buffer_size(const yonder_buffer* buffer);
/// Frees the handle. The bytes stay allocated while a region, batch or transfer uses them.
YONDER_C_API void yonder_buffer_destroy(yonder_buffer* buffer);
/// Registers your own memory with the NICs, so that each transfer need not. This is optional.
YONDER_C_API yonder_code yonder_register(const yonder_context* context, void* data, uint64_t size,
                                         yonder_registration** registration);
/// Ends the registration. Call this before you free the memory.
YONDER_C_API void yonder_registration_destroy(yonder_registration* registration);

/// Lets peers read or write the memory at `data`, as `access` allows. The memory must stay
/// allocated until the region is destroyed. See yonder::Context::expose.
YONDER_C_API yonder_code yonder_expose(const yonder_context* context, const char* name, void* data,
                                       uint64_t size, int32_t access, yonder_region** region);
/// Exposes `count` regions, or fails and exposes none. `specs` and `regions` have `count` elements.
YONDER_C_API yonder_code yonder_expose_all(const yonder_context* context,
                                           const yonder_region_spec* specs, size_t count,
                                           yonder_region** regions);
/// Gives a new descriptor, with which peers can open the region.
YONDER_C_API yonder_code yonder_region_descriptor(const yonder_region* region,
                                                  yonder_descriptor** descriptor);
/// Does what yonder_remote_atomic() does, on the owner's side.
YONDER_C_API yonder_code yonder_region_atomic(const yonder_region* region, int32_t operation,
                                              uint64_t offset, uint64_t expected, uint64_t value,
                                              uint64_t* old_value);
/// Tells peers to stop using the region, and does not wait. To destroy many regions quickly, first
/// call this on all of them.
YONDER_C_API void yonder_region_begin_close(yonder_region* region);
/// Closes the region, as yonder::Region::close does. Afterwards no peer reads or changes the
/// memory.
YONDER_C_API void yonder_region_destroy(yonder_region* region);

/// Gives the region's name, size, rights and metadata. The strings last as long as `descriptor`.
YONDER_C_API yonder_code yonder_descriptor_info(const yonder_descriptor* descriptor,
                                                yonder_region_info* info);
/// Gives the descriptor's key at `index`, which yonder::RemoteKey explains. `raw_size` becomes 0
/// unless the provider has raw keys.
YONDER_C_API yonder_code yonder_descriptor_key(const yonder_descriptor* descriptor, size_t index,
                                               uint64_t* base, uint64_t* key, const void** raw,
                                               size_t* raw_size);
/// Gives the descriptor as bytes to send to another process. They last as long as `descriptor`.
YONDER_C_API yonder_code yonder_descriptor_serialize(const yonder_descriptor* descriptor,
                                                     const void** bytes, size_t* size);
/// Makes a descriptor from the bytes that yonder_descriptor_serialize() gave.
YONDER_C_API yonder_code yonder_descriptor_deserialize(const void* bytes, size_t size,
                                                       yonder_descriptor** descriptor);
/// Frees the descriptor. The region stays as it is.
YONDER_C_API void yonder_descriptor_destroy(yonder_descriptor* descriptor);

/// Connects to the context that listens at "HOST:PORT", and waits until the connection is ready.
YONDER_C_API yonder_code yonder_connect(const yonder_context* context, const char* address,
                                        int64_t timeout, yonder_peer** peer);
/// Waits for the next peer that has connected to this context. Peers are served whether or not you
/// accept them. See yonder::Context::accept.
YONDER_C_API yonder_code yonder_accept(const yonder_context* context, int64_t timeout,
                                       yonder_peer** peer);
/// Returns the other end's "HOST:PORT".
YONDER_C_API const char* yonder_peer_address(const yonder_peer* peer);
/// Returns the provider that both ends agreed on, such as "verbs". It waits while the peer is still
/// connecting, and returns "" if connecting fails.
YONDER_C_API const char* yonder_peer_provider(const yonder_peer* peer);
/// Gives the identity of the other end's context. It waits while the peer is still connecting.
YONDER_C_API yonder_code yonder_peer_identity(const yonder_peer* peer, uint64_t* identity);
/// Gives the totals of the transfers that this side has started on this connection.
YONDER_C_API yonder_code yonder_peer_counters(const yonder_peer* peer, yonder_counters* counters);
/// Asks the other end for its metrics. The text lasts as that of yonder_context_metrics() does.
YONDER_C_API yonder_code yonder_peer_metrics(const yonder_peer* peer, const char** text);
/// Calls `visit` for each of the peer's named regions, in the order of their names. Each descriptor
/// lasts only for that call of `visit`.
YONDER_C_API yonder_code yonder_peer_list(const yonder_peer* peer,
                                          void (*visit)(void* user,
                                                        const yonder_descriptor* descriptor),
                                          void* user);
/// Waits at most `patience`, which may be 0, and returns 1 if the connection has ended.
YONDER_C_API int yonder_peer_wait_for_disconnect(const yonder_peer* peer, int64_t patience);
/// Ends the connection now. Its transfers, in both directions, fail.
YONDER_C_API yonder_code yonder_peer_disconnect(const yonder_peer* peer);
/// Frees the handle. A connection that this side made closes once nothing else uses it.
YONDER_C_API void yonder_peer_destroy(yonder_peer* peer);

/// Opens the region that the peer exposes under `name`, and waits for the peer's answer.
YONDER_C_API yonder_code yonder_open(const yonder_peer* peer, const char* name,
                                     yonder_remote** remote);
/// Opens `count` regions by name, or fails and opens none. `remotes` has `count` elements.
YONDER_C_API yonder_code yonder_open_all(const yonder_peer* peer, const char* const* names,
                                         size_t count, yonder_remote** remotes);
/// Opens `count` regions by their descriptors, or fails and opens none.
YONDER_C_API yonder_code yonder_open_descriptors(const yonder_peer* peer,
                                                 yonder_descriptor* const* descriptors,
                                                 size_t count, yonder_remote** remotes);
/// Returns the region's length in bytes. It waits while the region is still being opened, and
/// returns 0 if opening fails.
YONDER_C_API uint64_t yonder_remote_size(const yonder_remote* remote);
/// Returns 1 if the owner has closed the region, or the connection has ended.
YONDER_C_API int yonder_remote_closed(const yonder_remote* remote);
/// Gives a new copy of the region's descriptor.
YONDER_C_API yonder_code yonder_remote_descriptor(const yonder_remote* remote,
                                                  yonder_descriptor** descriptor);
/// Changes the 64-bit word at the byte `offset` atomically, and gives its old value. `operation` is
/// a `YONDER_ATOMIC_` constant, and only `YONDER_ATOMIC_COMPARE_EXCHANGE` uses `expected`. The
/// rules of yonder::RemoteRegion::fetch_add apply.
YONDER_C_API yonder_code yonder_remote_atomic(const yonder_remote* remote, int32_t operation,
                                              uint64_t offset, uint64_t expected, uint64_t value,
                                              uint64_t* old_value);
/// Frees the handle. Transfers and batches that use the region go on.
YONDER_C_API void yonder_remote_destroy(yonder_remote* remote);

/// Maps the region for plain loads and stores, as yonder::RemoteRegion::map does. `gpu` may be
/// NULL. If the region cannot be mapped, the call still succeeds, and the mapping has a reason and
/// no data.
YONDER_C_API yonder_code yonder_map(const yonder_remote* remote, const yonder_memory* gpu,
                                    yonder_mapping** mapping);
/// Returns the pointer, or NULL if there is no mapping. For GPU memory, only kernels can use it.
YONDER_C_API void* yonder_mapping_data(const yonder_mapping* mapping);
/// Returns why there is no mapping, or "" if there is one.
YONDER_C_API const char* yonder_mapping_reason(const yonder_mapping* mapping);
/// Frees the mapping. Its pointer must not be used afterwards.
YONDER_C_API void yonder_mapping_destroy(yonder_mapping* mapping);

/// Creates an empty batch. Local memory must stay allocated while it is in a batch.
YONDER_C_API yonder_code yonder_batch_create(yonder_batch** batch);
/// Adds `count` pieces that pair the region with the `local_size` bytes at `local`.
YONDER_C_API yonder_code yonder_batch_add(yonder_batch* batch, const yonder_remote* remote,
                                          void* local, uint64_t local_size,
                                          const yonder_piece* pieces, size_t count);
/// Adds `count` pieces of one size. The first is `first`, and each further piece starts one stride
/// after the start of the piece before.
YONDER_C_API yonder_code yonder_batch_add_strided(yonder_batch* batch, const yonder_remote* remote,
                                                  void* local, uint64_t local_size,
                                                  yonder_piece first, uint64_t count,
                                                  uint64_t remote_stride, uint64_t local_stride);
/// Pairs page `remote_pages[i]` of the region with page `local_pages[i]` of `local`, for each `i`
/// below `count`. Page `n` is the `page_size` bytes at the offset `n * page_size`.
YONDER_C_API yonder_code yonder_batch_add_pages(yonder_batch* batch, const yonder_remote* remote,
                                                void* local, uint64_t local_size,
                                                uint64_t page_size, const uint64_t* remote_pages,
                                                const uint64_t* local_pages, size_t count);
/// Pairs the array `there` in the region with the array `here` in `local`.
YONDER_C_API yonder_code yonder_batch_add_array(yonder_batch* batch, const yonder_remote* remote,
                                                const yonder_array_layout* there, void* local,
                                                uint64_t local_size,
                                                const yonder_array_layout* here);
/// Like yonder_batch_add_pages(), but a page is all the items of an array that share one index on
/// the first axis.
YONDER_C_API yonder_code yonder_batch_add_array_pages(
    yonder_batch* batch, const yonder_remote* remote, const yonder_array_layout* there, void* local,
    uint64_t local_size, const yonder_array_layout* here, const uint64_t* remote_pages,
    const uint64_t* local_pages, size_t count);
/// Returns the number of pieces after neighbouring pieces have been merged.
YONDER_C_API size_t yonder_batch_piece_count(const yonder_batch* batch);
/// Returns the number of bytes that one transfer of the batch moves.
YONDER_C_API uint64_t yonder_batch_byte_count(const yonder_batch* batch);
/// Empties the batch. Its running transfers are not affected.
YONDER_C_API void yonder_batch_clear(yonder_batch* batch);
/// Frees the batch. Its running transfers are not affected.
YONDER_C_API void yonder_batch_destroy(yonder_batch* batch);

/// Creates an empty table. Local memory must stay allocated while it is in a table.
YONDER_C_API yonder_code yonder_table_create(yonder_table** table);
/// Adds the rows of the array `there` as remote entries, and the rows of `here` as local entries.
/// See yonder::Table::add.
YONDER_C_API yonder_code yonder_table_add(yonder_table* table, const yonder_remote* remote,
                                          const yonder_array_layout* there, void* local,
                                          uint64_t local_size, const yonder_array_layout* here);
/// Adds each row of an array in the region as a remote entry.
YONDER_C_API yonder_code yonder_table_add_remote(yonder_table* table, const yonder_remote* remote,
                                                 const yonder_array_layout* rows);
/// Adds each row of an array in `local` as a local entry.
YONDER_C_API yonder_code yonder_table_add_local(yonder_table* table, void* local,
                                                uint64_t local_size,
                                                const yonder_array_layout* rows);
/// Adds `count` ranges of the region as remote entries.
YONDER_C_API yonder_code yonder_table_add_remote_entries(yonder_table* table,
                                                         const yonder_remote* remote,
                                                         const yonder_table_entry* entries,
                                                         size_t count);
/// Adds `count` ranges of `local` as local entries.
YONDER_C_API yonder_code yonder_table_add_local_entries(yonder_table* table, void* local,
                                                        uint64_t local_size,
                                                        const yonder_table_entry* entries,
                                                        size_t count);
/// Returns the number of remote entries, which is the index that the next one will get.
YONDER_C_API uint64_t yonder_table_remote_count(const yonder_table* table);
/// Returns the number of local entries, which is the index that the next one will get.
YONDER_C_API uint64_t yonder_table_local_count(const yonder_table* table);
/// Gives a new batch that pairs the remote entry `remote_indices[i]` with the local entry
/// `local_indices[i]`, for each `i` below `count`.
YONDER_C_API yonder_code yonder_table_select(const yonder_table* table,
                                             const uint32_t* remote_indices,
                                             const uint32_t* local_indices, size_t count,
                                             yonder_batch** batch);
/// Frees the table. The batches that were selected from it stay usable.
YONDER_C_API void yonder_table_destroy(yonder_table* table);

/// Starts to copy `size` bytes at `offset` in the region to `to`. Until the transfer has ended,
/// that memory must stay allocated and unused. yonder::Transfer says what the end guarantees.
///
/// A function that starts a transfer fails only for a bad handle or bad options. Every other
/// failure is reported through `transfer`.
YONDER_C_API yonder_code yonder_read(const yonder_remote* remote, uint64_t offset, void* to,
                                     uint64_t size, const yonder_transfer_options* options,
                                     yonder_transfer** transfer);
/// Starts to copy `size` bytes at `from` into the region at `offset`. Until the transfer has ended,
/// that memory must stay allocated and unchanged.
YONDER_C_API yonder_code yonder_write(const yonder_remote* remote, uint64_t offset,
                                      const void* from, uint64_t size,
                                      const yonder_transfer_options* options,
                                      yonder_transfer** transfer);
/// Starts to copy each piece of `batch` from the peer into local memory, as yonder_read() does.
YONDER_C_API yonder_code yonder_read_batch(const yonder_peer* peer, const yonder_batch* batch,
                                           const yonder_transfer_options* options,
                                           yonder_transfer** transfer);
/// Starts to copy each piece of `batch` from local memory to the peer, as yonder_write() does.
YONDER_C_API yonder_code yonder_write_batch(const yonder_peer* peer, const yonder_batch* batch,
                                            const yonder_transfer_options* options,
                                            yonder_transfer** transfer);
/// Starts to send a notification. The transfer is done once the peer has queued the message.
YONDER_C_API yonder_code yonder_notify(const yonder_peer* peer, const void* message, size_t size,
                                       const yonder_transfer_options* options,
                                       yonder_transfer** transfer);

/// Like yonder_connect(), but returns at once. You can use `peer` immediately, as
/// yonder::Future::early describes.
///
/// Every `_async` function reports its outcome through `operation`, which the functions for
/// transfers accept. Pass NULL if you do not want that handle. Unlike a transfer, the operation
/// runs on when its handle is destroyed.
YONDER_C_API yonder_code yonder_connect_async(const yonder_context* context, const char* address,
                                              int64_t timeout, yonder_peer** peer,
                                              yonder_transfer** operation);
/// Like yonder_open(), but returns at once. You can use `remote` immediately.
YONDER_C_API yonder_code yonder_open_async(const yonder_peer* peer, const char* name,
                                           yonder_remote** remote, yonder_transfer** operation);
/// Like yonder_open_async(), with a descriptor in place of the name.
YONDER_C_API yonder_code yonder_open_descriptor_async(const yonder_peer* peer,
                                                      const yonder_descriptor* descriptor,
                                                      yonder_remote** remote,
                                                      yonder_transfer** operation);
/// Like yonder_remote_atomic(), but returns at once. yonder_transfer_old_value() gives the result.
YONDER_C_API yonder_code yonder_remote_atomic_async(const yonder_remote* remote, int32_t kind,
                                                    uint64_t offset, uint64_t expected,
                                                    uint64_t value, yonder_transfer** operation);
/// Waits until an atomic operation has ended, and gives the word's old value.
YONDER_C_API yonder_code yonder_transfer_old_value(const yonder_transfer* operation,
                                                   uint64_t* old_value);

/// Waits until the transfer has ended, and returns its outcome. Unless `timeout` is 0, a transfer
/// that is still pending after that time fails with `YONDER_ERROR_TIMED_OUT`.
YONDER_C_API yonder_code yonder_transfer_wait(const yonder_transfer* transfer, int64_t timeout);
/// Waits at most `patience`, which may be 0, and returns a `YONDER_STATUS_` constant. A pending
/// transfer runs on.
YONDER_C_API int32_t yonder_transfer_wait_for(const yonder_transfer* transfer, int64_t patience);
/// Makes later work in a GPU stream wait for the transfer, under the rules of
/// yonder::Transfer::wait_in. Unless `held` is NULL, it becomes 0 if this call blocked until the
/// end instead, and otherwise 1.
YONDER_C_API yonder_code yonder_transfer_wait_in(const yonder_transfer* transfer,
                                                 yonder_stream stream, int kernels_are_loaded,
                                                 int* held);
/// Gives the path that the bytes took. Its strings last until this thread asks for another path.
YONDER_C_API yonder_code yonder_transfer_path(const yonder_transfer* transfer, yonder_path* path);
/// Gives how long the transfer waited and moved. Both times are 0 until it has ended.
YONDER_C_API yonder_code yonder_transfer_times(const yonder_transfer* transfer,
                                               yonder_times* times);
/// Asks the transfer to end early, and returns at once. The local memory stays in use until the
/// end.
YONDER_C_API yonder_code yonder_transfer_cancel(const yonder_transfer* transfer);
/// Has `callback` called once the transfer has ended, as yonder::Transfer::on_end does. `message`
/// is empty after a success, and lasts only for that call.
YONDER_C_API yonder_code yonder_transfer_on_end(const yonder_transfer* transfer,
                                                void (*callback)(void* user, yonder_code code,
                                                                 const char* message),
                                                void* user);
/// Makes yonder_context_take_ended() give `tag` once the transfer has ended.
YONDER_C_API yonder_code yonder_transfer_report_end(const yonder_transfer* transfer, uint64_t tag);
/// Frees the handle, and lets the transfer run on.
YONDER_C_API void yonder_transfer_detach(yonder_transfer* transfer);
/// Cancels the transfer if it is pending, waits for its end, and frees the handle.
YONDER_C_API void yonder_transfer_destroy(yonder_transfer* transfer);

/// Takes the oldest notification from the context's queue. It gives NULL if no notification comes
/// within `patience`, which may be 0.
YONDER_C_API yonder_code yonder_receive(const yonder_context* context, int64_t patience,
                                        yonder_notification** notification);
/// Has `callback` receive the notifications, in order, on a thread that Yonder starts for it. A
/// context takes only one such callback. The callback owns each notification, and must destroy it.
YONDER_C_API yonder_code yonder_on_notification(const yonder_context* context,
                                                void (*callback)(void* user,
                                                                 yonder_notification* notification),
                                                void* user);
/// Like yonder_on_notification(), but only for the later notifications that begin with `prefix`.
/// These reach neither yonder_receive() nor another callback.
YONDER_C_API yonder_code yonder_on_prefixed_notification(
    const yonder_context* context, const void* prefix, size_t prefix_size,
    void (*callback)(void* user, yonder_notification* notification), void* user);
/// Returns the message's bytes, which a zero byte follows. It stores their number in `size`, unless
/// that is NULL.
YONDER_C_API const char* yonder_notification_message(const yonder_notification* notification,
                                                     size_t* size);
/// Returns the peer that sent the notification. That handle lasts as long as the notification, and
/// you must not destroy it.
YONDER_C_API const yonder_peer* yonder_notification_sender(const yonder_notification* notification);
/// Frees the notification, with its message and its sender's handle.
YONDER_C_API void yonder_notification_destroy(yonder_notification* notification);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
