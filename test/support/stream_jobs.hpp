#pragma once

#include "support/child.hpp"
#include "support/stream.hpp"

// Streams and targets in a child. Each kind is numbered in the order added.
namespace yonder::test {

void add_target(Child& child, const Flow& flow);
/// The first `count` of them.
void close_targets(Child& child, std::size_t count);
std::string target_verdict(Child& child, std::size_t index, Target::Known known,
                           std::uint64_t writes);

/// With the child's one peer.
void add_stream(Child& child, const Flow& flow);
/// To the first `count` of them.
void give(Child& child, Stream::Order order, std::size_t count);
Outcome join(Child& child, std::size_t index);
std::uint64_t successes(Child& child, std::size_t index);
std::string stream_verdict(Child& child, std::size_t index);

}  // namespace yonder::test
