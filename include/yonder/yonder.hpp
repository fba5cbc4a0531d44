#pragma once

/// @namespace yonder
/// Yonder's C++20 interface, for reading and writing another process's host or GPU memory.
///
/// Include `<yonder/yonder.hpp>`, and start with a Context. An owner calls Context::expose. An
/// initiator calls Context::connect, Peer::open, RemoteRegion::read and Transfer::wait.
///
/// - Every call is thread-safe, with two exceptions. Do not move, assign or destroy an object that
///   another thread is using, and do not change a Batch or a Table that another thread is using.
/// - Handles, such as Context, Peer and Transfer, can be moved but not copied. They may be
///   destroyed in any order. Using a moved-from handle throws ErrorCode::invalid_argument.
/// - Every failure is thrown as an Error. "Throws ErrorCode::not_found" means an Error with that
///   code.

#include "yonder/batch.hpp"
#include "yonder/context.hpp"
#include "yonder/counters.hpp"
#include "yonder/descriptor.hpp"
#include "yonder/error.hpp"
#include "yonder/future.hpp"
#include "yonder/host_allocation.hpp"
#include "yonder/layout.hpp"
#include "yonder/memory.hpp"
#include "yonder/options.hpp"
#include "yonder/path.hpp"
#include "yonder/peer.hpp"
#include "yonder/region.hpp"
#include "yonder/span.hpp"
#include "yonder/table.hpp"
#include "yonder/transfer.hpp"
