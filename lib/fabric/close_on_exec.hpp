#pragma once

namespace yonder::fabric {

/// Makes the sockets and epoll sets that the library behind `handle` opens from now on close on
/// exec. libfabric does not ask for that and does not give its descriptors out, so a program that
/// the application starts would keep its ports bound and its connections open.
///
/// It points that one library's imports at wrappers that add the flag. Where the system forbids
/// this, nothing changes.
void close_its_descriptors_on_exec(void* handle) noexcept;

}  // namespace yonder::fabric
