// Takes the place of libibverbs and librdmacm at link time, and loads the host's at run time.
//
// A wheel cannot carry rdma-core, whose drivers must match the host's NICs, and it must also load
// on hosts that have none. There each call fails with ENOSYS, so verbs finds no device.

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stddef.h>

// Each function has the result that means failure. The linker names any that is missing here.
#define FUNCTIONS(X)               \
  X(ibv_ack_cq_events, 0)          \
  X(ibv_alloc_pd, 0)               \
  X(ibv_close_device, -1)          \
  X(ibv_create_ah, 0)              \
  X(ibv_create_comp_channel, 0)    \
  X(ibv_create_cq, 0)              \
  X(ibv_create_qp, 0)              \
  X(ibv_create_srq, 0)             \
  X(ibv_dealloc_pd, -1)            \
  X(ibv_dereg_mr, -1)              \
  X(ibv_destroy_ah, -1)            \
  X(ibv_destroy_comp_channel, -1)  \
  X(ibv_destroy_cq, -1)            \
  X(ibv_destroy_qp, -1)            \
  X(ibv_destroy_srq, -1)           \
  X(ibv_fork_init, -1)             \
  X(ibv_free_device_list, 0)       \
  X(ibv_get_cq_event, -1)          \
  X(ibv_get_device_list, 0)        \
  X(ibv_get_device_name, 0)        \
  X(ibv_is_fork_initialized, 0)    \
  X(ibv_modify_qp, -1)             \
  X(ibv_open_device, 0)            \
  X(ibv_port_state_str, 0)         \
  X(ibv_query_device, -1)          \
  X(ibv_query_gid, -1)             \
  X(ibv_query_pkey, -1)            \
  X(ibv_query_port, -1)            \
  X(ibv_reg_dmabuf_mr, 0)          \
  X(ibv_reg_mr, 0)                 \
  X(ibv_reg_mr_iova2, 0)           \
  X(ibv_wc_status_str, 0)          \
  X(rdma_accept, -1)               \
  X(rdma_ack_cm_event, -1)         \
  X(rdma_bind_addr, -1)            \
  X(rdma_connect, -1)              \
  X(rdma_create_event_channel, 0)  \
  X(rdma_create_id, -1)            \
  X(rdma_create_qp, -1)            \
  X(rdma_create_qp_ex, -1)         \
  X(rdma_destroy_ep, 0)            \
  X(rdma_destroy_event_channel, 0) \
  X(rdma_destroy_id, -1)           \
  X(rdma_disconnect, -1)           \
  X(rdma_establish, -1)            \
  X(rdma_event_str, 0)             \
  X(rdma_free_devices, 0)          \
  X(rdma_freeaddrinfo, 0)          \
  X(rdma_get_cm_event, -1)         \
  X(rdma_get_devices, 0)           \
  X(rdma_get_src_port, 0)          \
  X(rdma_getaddrinfo, -1)          \
  X(rdma_listen, -1)               \
  X(rdma_migrate_id, -1)           \
  X(rdma_reject, -1)               \
  X(rdma_resolve_addr, -1)         \
  X(rdma_resolve_route, -1)

// All of them take at most six integers or pointers, which 64-bit Linux passes in registers. So
// one signature can hand on any call.
typedef long Function(long, long, long, long, long, long);

#define DECLARE(name, failure) Function* name;
static struct { FUNCTIONS(DECLARE) } real;

static pthread_once_t loading = PTHREAD_ONCE_INIT;

static void load(void) {
  // librdmacm depends on libibverbs, so its handle gives the functions of both.
  void* library = dlopen("librdmacm.so.1", RTLD_NOW);
#define FIND(name, failure) *(void**)&real.name = dlsym(library, #name);
  if (library != NULL) {
    FUNCTIONS(FIND)
  }
}

#define FORWARD(name, failure)                                                          \
  long name(long first, long second, long third, long fourth, long fifth, long sixth) { \
    pthread_once(&loading, load);                                                       \
    if (real.name == NULL) {                                                            \
      errno = ENOSYS;                                                                   \
      return failure;                                                                   \
    }                                                                                   \
    return real.name(first, second, third, fourth, fifth, sixth);                       \
  }
FUNCTIONS(FORWARD)
