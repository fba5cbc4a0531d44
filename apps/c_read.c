/* Prints a region, through the C interface. */

#include <stdio.h>
#include <yonder/yonder.h>

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("Usage: c_read HOST:PORT NAME\n", stderr);
    return 2;
  }
  yonder_context* context = NULL;
  yonder_peer* peer = NULL;
  yonder_remote* remote = NULL;
  yonder_buffer* buffer = NULL;
  yonder_transfer* read = NULL;
  const yonder_memory host = {YONDER_MEMORY_HOST, 0};

  const int failed =
      yonder_context_create(NULL, &context) || yonder_connect(context, argv[1], 0, &peer) ||
      yonder_open(peer, argv[2], &remote) ||
      yonder_allocate(context, yonder_remote_size(remote), host, &buffer) ||
      yonder_read(remote, 0, yonder_buffer_data(buffer), yonder_buffer_size(buffer), NULL, &read) ||
      yonder_transfer_wait(read, 0);
  if (failed) {
    fprintf(stderr, "c_read: %s\n", yonder_last_error());
  } else {
    fwrite(yonder_buffer_data(buffer), 1, yonder_buffer_size(buffer), stdout);
  }

  yonder_transfer_destroy(read);
  yonder_buffer_destroy(buffer);
  yonder_remote_destroy(remote);
  yonder_peer_destroy(peer);
  yonder_context_destroy(context);
  return failed;
}
