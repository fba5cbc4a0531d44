#include "support/stream_jobs.hpp"

namespace yonder::test {

void add_target(Child& child, const Flow& flow) {
  child.run(
      [](ChildState& state, const Flow& wanted) {
        state.targets.push_back(std::make_shared<Target>(*state.context, wanted));
      },
      flow);
}

void add_stream(Child& child, const Flow& flow) {
  child.run(
      [](ChildState& state, const Flow& wanted) {
        state.streams.push_back(std::make_shared<Stream>(*state.context, state.peer, wanted));
      },
      flow);
}

void give(Child& child, Stream::Order order, std::size_t count) {
  child.run(
      [](ChildState& state, Stream::Order given, std::size_t end) {
        for (std::size_t i = 0; i < end; ++i) state.streams.at(i)->give(given);
      },
      order, count);
}

Outcome join(Child& child, std::size_t index) {
  return child.run([](ChildState& state, std::size_t i) { return state.streams.at(i)->join(); },
                   index);
}

void close_targets(Child& child, std::size_t count) {
  child.run(
      [](ChildState& state, std::size_t end) {
        for (std::size_t i = 0; i < end; ++i) state.targets.at(i)->close();
      },
      count);
}

std::uint64_t successes(Child& child, std::size_t index) {
  return child.run(
      [](ChildState& state, std::size_t i) { return state.streams.at(i)->successes(); }, index);
}

std::string stream_verdict(Child& child, std::size_t index) {
  return child.run([](ChildState& state, std::size_t i) { return state.streams.at(i)->verdict(); },
                   index);
}

std::string target_verdict(Child& child, std::size_t index, Target::Known known,
                           std::uint64_t writes) {
  return child.run([](ChildState& state, std::size_t i, Target::Known how,
                      std::uint64_t count) { return state.targets.at(i)->verdict(how, count); },
                   index, known, writes);
}

}  // namespace yonder::test
