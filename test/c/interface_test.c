/* Calls every function of yonder.h, from C99. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yonder/yonder.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == YONDER_OK)

static const int64_t patience = 60000000000;

static void check(int holds, const char* text, int line) {
  if (!holds) {
    fprintf(stderr, "FAILED at line %d: %s\nlast error: %s\n", line, text, yonder_last_error());
    exit(1);
  }
}

static struct {
  yonder_context* owner;
  yonder_context* user;
  yonder_peer* peer;
  yonder_buffer* buffer;
  yonder_region* regions[2];
  yonder_remote* remotes[2];
  uint64_t word;
  int lines;
} scene;

static void count_line(void* lines, int32_t level, const char* line) {
  if (level == YONDER_LOG_INFO && strstr(line, "listening on") != NULL) ++*(int*)lines;
}

static void finish(yonder_transfer* transfer, yonder_code expected) {
  CHECK(yonder_transfer_wait(transfer, patience) == expected);
  yonder_transfer_destroy(transfer);
}

static void set_scene(void) {
  YONDER_STRUCT(yonder_context_options, options);
  options.listen = "127.0.0.1:0";
  options.notification_limit = 1;
  options.local = YONDER_SWITCH_ON;
  options.log_level = YONDER_LOG_INFO;
  options.log = count_line;
  options.log_user = &scene.lines;
  OK(yonder_context_create(&options, &scene.owner));
  CHECK(scene.lines == 1);
  OK(yonder_context_create(NULL, &scene.user));
  OK(yonder_connect(scene.user, yonder_context_address(scene.owner), 0, &scene.peer));

  yonder_memory host;
  OK(yonder_memory_parse("host", &host));
  OK(yonder_allocate(scene.owner, 8, host, &scene.buffer));
  OK(yonder_copy(yonder_buffer_data(scene.buffer), "abcdefgh", yonder_buffer_size(scene.buffer)));
  const yonder_region_spec specs[] = {
      {sizeof *specs, "text", yonder_buffer_data(scene.buffer), 8, YONDER_ACCESS_READ_WRITE, "m\0m",
       3},
      {sizeof *specs, "word", &scene.word, 8, YONDER_ACCESS_READ_WRITE, NULL, 0}};
  OK(yonder_expose_all(scene.owner, specs, 2, scene.regions));
  const char* const names[] = {"text", "word"};
  OK(yonder_open_all(scene.peer, names, 2, scene.remotes));
}

static void test_structs_of_other_releases(void) {
  struct {
    yonder_context_options known;
    int64_t later;
  } longer = {{.struct_size = sizeof longer}, 0};
  yonder_context* context = NULL;
  OK(yonder_context_create(&longer.known, &context));
  yonder_context_destroy(context);
  longer.later = 1;
  CHECK(yonder_context_create(&longer.known, &context) == YONDER_ERROR_UNSUPPORTED);
  longer.known.struct_size = offsetof(yonder_context_options, provider);
  longer.known.lanes = 1000;
  OK(yonder_context_create(&longer.known, &context));
  yonder_context_destroy(context);
  longer.known.struct_size = 0;
  CHECK(yonder_context_create(&longer.known, &context) == YONDER_ERROR_INVALID_ARGUMENT);

  yonder_counters shorter = {.struct_size = offsetof(yonder_counters, failed), .failed = 77};
  OK(yonder_context_counters(scene.user, &shorter));
  CHECK(shorter.failed == 77);
}

static void test_options_for_containers(void) {
  YONDER_STRUCT(yonder_context_options, options);
  yonder_context* context = NULL;
  options.listen = "127.0.0.1:0";
  options.advertise = "owner.test:80";
  OK(yonder_context_create(&options, &context));
  CHECK(strcmp(yonder_context_address(context), "owner.test:80") == 0);
  yonder_context_destroy(context);
  options.local_directory = "/dev/null";
  CHECK(yonder_context_create(&options, &context) == YONDER_ERROR_INVALID_ARGUMENT);
  CHECK(strstr(yonder_last_error(), "local_directory") != NULL);
  options.data_ports = "9-1";
  CHECK(yonder_context_create(&options, &context) == YONDER_ERROR_INVALID_ARGUMENT);
  CHECK(strstr(yonder_last_error(), "data_ports") != NULL);
  /* Release 0.1's struct ends before all three. */
  options.struct_size = offsetof(yonder_context_options, reserved);
  OK(yonder_context_create(&options, &context));
  CHECK(strncmp(yonder_context_address(context), "127.0.0.1:", 10) == 0);
  yonder_context_destroy(context);
}

static void test_mistakes(void) {
  yonder_remote* remote = NULL;
  CHECK(yonder_open(scene.peer, "absent", &remote) == YONDER_ERROR_NOT_FOUND && remote == NULL);
  CHECK(strstr(yonder_last_error(), "'absent'") != NULL);
  CHECK(yonder_open(NULL, "text", &remote) == YONDER_ERROR_INVALID_ARGUMENT);
  CHECK(yonder_open(scene.peer, "text", NULL) == YONDER_ERROR_INVALID_ARGUMENT);
  yonder_region* region = NULL;
  CHECK(yonder_expose(scene.owner, "bad", &scene.word, 8, 257, &region) ==
        YONDER_ERROR_INVALID_ARGUMENT);
  CHECK(strcmp(yonder_code_name(YONDER_ERROR_TIMED_OUT), "timed_out") == 0);
  CHECK(strchr(yonder_version(), '.') != NULL);
  yonder_transfer_destroy(NULL);
}

static void test_memory(void) {
  yonder_memory gpu;
  yonder_memory found = {-1, -1};
  size_t count = 0;
  OK(yonder_memory_available(&found, 1, &count));
  CHECK(count >= 2 && found.kind == YONDER_MEMORY_HOST);
  yonder_buffer* buffer = NULL;
  OK(yonder_memory_best_gpu(&gpu));
  OK(yonder_allocate(scene.user, 8, gpu, &buffer));
  OK(yonder_memory_of(yonder_buffer_data(buffer), &found));
  CHECK(found.kind == gpu.kind);
  yonder_transfer* read = NULL;
  OK(yonder_read(scene.remotes[0], 0, yonder_buffer_data(buffer), 8, NULL, &read));
  finish(read, YONDER_OK);
  uint64_t staging = 0;
  OK(yonder_context_staging_bytes(scene.user, &staging));
  CHECK(staging > 0);
  yonder_buffer_destroy(buffer);
}

static void add_size(void* total, const yonder_descriptor* descriptor) {
  YONDER_STRUCT(yonder_region_info, info);
  OK(yonder_descriptor_info(descriptor, &info));
  *(uint64_t*)total += info.size;
}

static void test_descriptors(void) {
  uint64_t total = 0;
  OK(yonder_peer_list(scene.peer, add_size, &total));
  CHECK(total == 16);

  yonder_descriptor* descriptors[3];
  const void* bytes = NULL;
  size_t size = 0;
  yonder_remote* remote = NULL;
  OK(yonder_region_descriptor(scene.regions[0], &descriptors[0]));
  OK(yonder_descriptor_serialize(descriptors[0], &bytes, &size));
  OK(yonder_descriptor_deserialize(bytes, size, &descriptors[1]));
  OK(yonder_open_descriptors(scene.peer, &descriptors[1], 1, &remote));
  OK(yonder_remote_descriptor(remote, &descriptors[2]));
  YONDER_STRUCT(yonder_region_info, info);
  OK(yonder_descriptor_info(descriptors[2], &info));
  CHECK(strcmp(info.name, "text") == 0 && info.metadata_size == 3 && info.metadata[2] == 'm');
  CHECK(info.access == YONDER_ACCESS_READ_WRITE && info.size == yonder_remote_size(remote));
  uint64_t base = 0;
  uint64_t key = 0;
  OK(yonder_descriptor_key(descriptors[2], 0, &base, &key, &bytes, &size));
  CHECK(yonder_descriptor_key(descriptors[2], info.key_count, &base, &key, &bytes, &size) ==
        YONDER_ERROR_OUT_OF_RANGE);
  for (int i = 0; i < 3; ++i) yonder_descriptor_destroy(descriptors[i]);
  yonder_remote_destroy(remote);
}

static void read_and_destroy(yonder_batch* batch) {
  yonder_transfer* transfer = NULL;
  OK(yonder_read_batch(scene.peer, batch, NULL, &transfer));
  finish(transfer, YONDER_OK);
  yonder_batch_destroy(batch);
}

static void test_arrays_and_tables(void) {
  const yonder_remote* remote = scene.remotes[0];
  const uint64_t shape[] = {4, 2};
  const int64_t by_columns[] = {1, 4};
  YONDER_STRUCT(yonder_array_layout, rows);
  rows.axes = 2;
  rows.shape = shape;
  yonder_array_layout columns = rows;
  columns.strides = by_columns;
  char local[9] = "--------";
  yonder_batch* batch = NULL;
  OK(yonder_batch_create(&batch));
  CHECK(yonder_batch_add_array(batch, remote, &rows, local, 7, &columns) ==
        YONDER_ERROR_OUT_OF_RANGE);
  OK(yonder_batch_add_array(batch, remote, &rows, local, 8, &columns));
  read_and_destroy(batch);
  CHECK(strcmp(local, "acegbdfh") == 0);

  const uint64_t pages[] = {3, 0};
  OK(yonder_batch_create(&batch));
  OK(yonder_batch_add_array_pages(batch, remote, &rows, local, 8, &columns, pages, pages + 1, 1));
  read_and_destroy(batch);
  CHECK(strcmp(local, "gceghdfh") == 0);

  yonder_table* table = NULL;
  const yonder_table_entry entry = {3, 2};
  OK(yonder_table_create(&table));
  OK(yonder_table_add(table, remote, &rows, local, 8, &rows));
  OK(yonder_table_add_remote(table, remote, &columns));
  OK(yonder_table_add_local(table, local, 8, &columns));
  OK(yonder_table_add_remote_entries(table, remote, &entry, 1));
  OK(yonder_table_add_local_entries(table, local, 8, &entry, 1));
  CHECK(yonder_table_remote_count(table) == 9 && yonder_table_local_count(table) == 9);
  const uint32_t theirs[] = {8, 4, 0, 9};
  const uint32_t ours[] = {0, 8, 6, 0};
  CHECK(yonder_table_select(table, theirs, ours, 4, &batch) == YONDER_ERROR_OUT_OF_RANGE);
  OK(yonder_table_select(table, theirs, ours, 3, &batch));
  yonder_table_destroy(table);
  read_and_destroy(batch);
  CHECK(strcmp(local, "deaaedbh") == 0 && yonder_remote_closed(remote) == 0);
}

static void test_batches(void) {
  char local[9] = "--------";
  yonder_registration* registration = NULL;
  OK(yonder_register(scene.user, local, 8, &registration));
  yonder_batch* batch = NULL;
  const yonder_piece last = {7, 0, 1};
  const yonder_piece first = {0, 2, 1};
  const uint64_t pages[] = {1, 3};
  OK(yonder_batch_create(&batch));
  OK(yonder_batch_add(batch, scene.remotes[0], local, 8, &last, 1));
  OK(yonder_batch_add_strided(batch, scene.remotes[0], local, 8, first, 2, 4, 2));
  OK(yonder_batch_add_pages(batch, scene.remotes[0], local, 8, 2, &pages[0], &pages[1], 1));
  CHECK(yonder_batch_piece_count(batch) == 4 && yonder_batch_byte_count(batch) == 5);
  yonder_transfer* transfer = NULL;
  OK(yonder_read_batch(scene.peer, batch, NULL, &transfer));
  finish(transfer, YONDER_OK);
  CHECK(strcmp(local, "h-a-e-cd") == 0);

  memcpy(local, "12345678", 9);
  OK(yonder_write_batch(scene.peer, batch, NULL, &transfer));
  OK(yonder_transfer_wait(transfer, 0));
  YONDER_STRUCT(yonder_path, path);
  OK(yonder_transfer_path(transfer, &path));
  CHECK(strcmp(path.provider, yonder_peer_provider(scene.peer)) == 0 && path.text[0] != 0);
  YONDER_STRUCT(yonder_times, times);
  OK(yonder_transfer_times(transfer, &times));
  CHECK(times.queued >= 0 && times.moving > 0);
  yonder_transfer_destroy(transfer);
  yonder_mapping* mapping = NULL;
  OK(yonder_map(scene.remotes[0], NULL, &mapping));
  CHECK(yonder_mapping_reason(mapping)[0] == 0);
  CHECK(memcmp(yonder_mapping_data(mapping), "3b785fg1", 8) == 0);
  yonder_mapping_destroy(mapping);
  yonder_batch_clear(batch);
  CHECK(yonder_batch_piece_count(batch) == 0);
  yonder_batch_destroy(batch);
  yonder_registration_destroy(registration);
}

static void test_atomics(void) {
  uint64_t old = 1;
  OK(yonder_region_atomic(scene.regions[1], YONDER_ATOMIC_EXCHANGE, 0, 0, 5, &old));
  OK(yonder_remote_atomic(scene.remotes[1], YONDER_ATOMIC_FETCH_ADD, 0, 0, 2, &old));
  CHECK(old == 5);
  OK(yonder_remote_atomic(scene.remotes[1], YONDER_ATOMIC_COMPARE_EXCHANGE, 0, 7, 9, &old));
  CHECK(old == 7 && scene.word == 9);
}

static void note_code(void* kept, yonder_code code, const char* message) {
  *(yonder_code*)kept = message[0] != 0 ? code : YONDER_OK;
}

static void echo(void* unused, yonder_notification* notification) {
  (void)unused;
  size_t size = 0;
  const char* message = yonder_notification_message(notification, &size);
  yonder_transfer* answer = NULL;
  OK(yonder_notify(yonder_notification_sender(notification), message, size, NULL, &answer));
  yonder_transfer_detach(answer);
  yonder_notification_destroy(notification);
}

static void test_notifications(void) {
  YONDER_STRUCT(yonder_transfer_options, options);
  options.notify = "done";
  options.notify_size = 4;
  yonder_transfer* transfer = NULL;
  OK(yonder_write(scene.remotes[0], 0, "x", 1, &options, &transfer));
  finish(transfer, YONDER_OK);

  OK(yonder_notify(scene.peer, NULL, 0, NULL, &transfer));
  CHECK(yonder_transfer_wait_for(transfer, 1000000) == YONDER_STATUS_PENDING);
  const yonder_stream simulated = {{YONDER_MEMORY_SIM, 0}, NULL};
  CHECK(yonder_transfer_wait_in(transfer, simulated, 0, NULL) == YONDER_ERROR_UNSUPPORTED);
  OK(yonder_transfer_cancel(transfer));
  CHECK(yonder_transfer_wait_for(transfer, YONDER_FOREVER) == YONDER_STATUS_FAILED);
  yonder_code code = YONDER_OK;
  uint64_t tag = 0;
  int number = -1;
  OK(yonder_transfer_on_end(transfer, note_code, &code));
  OK(yonder_transfer_report_end(transfer, 42));
  OK(yonder_context_take_ended(scene.user, &tag, &number));
  CHECK(code == YONDER_ERROR_CANCELLED && tag == 42 && number == 1);
  OK(yonder_context_event_fd(scene.user, &number));
  CHECK(number > 2);
  finish(transfer, YONDER_ERROR_CANCELLED);

  yonder_notification* notification = NULL;
  OK(yonder_on_notification(scene.owner, echo, NULL));
  OK(yonder_receive(scene.user, patience, &notification));
  CHECK(strcmp(yonder_notification_message(notification, NULL), "done") == 0);
  yonder_notification_destroy(notification);

  OK(yonder_on_prefixed_notification(scene.owner, "a\0b", 3, echo, NULL));
  OK(yonder_on_prefixed_notification(scene.owner, "a\0c", 3, echo, NULL));
  CHECK(yonder_on_prefixed_notification(scene.owner, "a", 1, echo, NULL) ==
        YONDER_ERROR_ALREADY_EXISTS);
}

static void test_calls_that_return_at_once(void) {
  yonder_peer* peer = NULL;
  yonder_remote* remote = NULL;
  yonder_transfer* connect = NULL;
  yonder_transfer* operation = NULL;
  uint64_t value = 0;
  OK(yonder_connect_async(scene.user, yonder_context_address(scene.owner), 0, &peer, &connect));
  OK(yonder_open_async(peer, "word", &remote, NULL));
  OK(yonder_remote_atomic_async(remote, YONDER_ATOMIC_EXCHANGE, 0, 0, 41, NULL));
  OK(yonder_remote_atomic_async(remote, YONDER_ATOMIC_FETCH_ADD, 0, 0, 1, &operation));
  OK(yonder_transfer_old_value(operation, &value));
  CHECK(value == 41);
  yonder_transfer_destroy(operation);
  CHECK(yonder_transfer_old_value(connect, &value) == YONDER_ERROR_INVALID_ARGUMENT);
  finish(connect, YONDER_OK);

  uint64_t identity = 0;
  OK(yonder_peer_identity(peer, &identity));
  OK(yonder_context_identity(scene.owner, &value));
  CHECK(identity == value);

  yonder_descriptor* descriptor = NULL;
  OK(yonder_remote_descriptor(remote, &descriptor));
  yonder_remote_destroy(remote);
  OK(yonder_open_descriptor_async(peer, descriptor, &remote, &operation));
  CHECK(yonder_remote_size(remote) == 8);
  finish(operation, YONDER_OK);
  yonder_descriptor_destroy(descriptor);
  yonder_remote_destroy(remote);

  OK(yonder_open_async(peer, "absent", &remote, &operation));
  CHECK(yonder_remote_size(remote) == 0);
  finish(operation, YONDER_ERROR_NOT_FOUND);
  yonder_remote_destroy(remote);
  yonder_peer_destroy(peer);
}

static void end_scene(void) {
  YONDER_STRUCT(yonder_counters, counters);
  OK(yonder_peer_counters(scene.peer, &counters));
  CHECK(counters.failed == 1);
  const char* metrics = NULL;
  OK(yonder_context_metrics(scene.user, &metrics));
  CHECK(strstr(metrics, "\nyonder_regions 0\n") != NULL);
  OK(yonder_peer_metrics(scene.peer, &metrics));
  CHECK(strstr(metrics, "\nyonder_regions 2\n") != NULL);
  CHECK(strcmp(yonder_peer_address(scene.peer), yonder_context_address(scene.owner)) == 0);
  yonder_remote* again = NULL;
  yonder_region_begin_close(scene.regions[0]);
  CHECK(yonder_open(scene.peer, "text", &again) == YONDER_ERROR_NOT_FOUND);
  yonder_peer* accepted = NULL;
  OK(yonder_accept(scene.owner, 0, &accepted));
  CHECK(!yonder_peer_wait_for_disconnect(accepted, 0));
  OK(yonder_peer_disconnect(scene.peer));
  CHECK(yonder_peer_wait_for_disconnect(accepted, patience));
  yonder_context_destroy(scene.owner);
  yonder_context_destroy(scene.user);
  yonder_peer_destroy(accepted);
  yonder_peer_destroy(scene.peer);
  yonder_buffer_destroy(scene.buffer);
  for (int i = 0; i < 2; ++i) {
    yonder_remote_destroy(scene.remotes[i]);
    yonder_region_destroy(scene.regions[i]);
  }
}

int main(void) {
  set_scene();
  test_structs_of_other_releases();
  test_options_for_containers();
  test_mistakes();
  test_memory();
  test_descriptors();
  test_arrays_and_tables();
  test_batches();
  test_atomics();
  test_calls_that_return_at_once();
  test_notifications();
  end_scene();
  return 0;
}
