// Exposing, describing, listing and opening regions, and the mistakes made with them.
#include <array>
#include <future>

#include "support/suite.hpp"

namespace yonder::test {
namespace {

Descriptor sample_descriptor() {
  return {.name = "weights",
          .size = 0x1'0000'0002,
          .access = Access::read_write,
          .memory = Memory::cuda(3),
          .owner = 0x1112'1314'1516'1718,
          .id = 0x2122'2324'2526'2728,
          .keys = {{0x7f00'0000'1000, 0xabcd, {}}, {0, 0, {std::byte{1}, std::byte{0xfe}}}},
          .metadata = "int8[2]"};
}

TEST_CASE("A descriptor survives its encoding", "[regions]") {
  CHECK(Descriptor::deserialize(sample_descriptor().serialize()) == sample_descriptor());
  CHECK(Descriptor::deserialize(Descriptor().serialize()) == Descriptor());
}

TEST_CASE("The first encoding of descriptors stays readable", "[regions]") {
  // Never change this sample: users may have stored such bytes.
  const std::string digits =
      "594e44520100"                                  // magic, version
      "18171615141312112827262524232221"              // owner, id
      "020000000100000003010300"                      // size, access, memory
      "0700000077656967687473"                        // name
      "07000000696e74385b325d"                        // metadata
      "02000000"                                      // two keys
      "00100000007f0000cdab00000000000000000000"      // base, key, no raw key
      "000000000000000000000000000000000200000001fe"  // a raw key
      "e0072fad72999c5a";                             // checksum
  Bytes frozen;
  for (std::size_t i = 0; i < digits.size(); i += 2) {
    frozen.push_back(static_cast<std::byte>(std::stoi(digits.substr(i, 2), nullptr, 16)));
  }
  CHECK(Descriptor::deserialize(frozen) == sample_descriptor());
  CHECK(compare(sample_descriptor().serialize(), frozen) == kSame);
}

TEST_CASE("A damaged descriptor is refused", "[regions]") {
  const Bytes whole = sample_descriptor().serialize();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CAPTURE(size);
    CHECK(OUTCOME(Descriptor::deserialize({whole.data(), size})) == ErrorCode::invalid_argument);
  }
  CHECK(OUTCOME(Descriptor::deserialize(Pattern{}.bytes(200))) == ErrorCode::invalid_argument);

  for (std::size_t place = 0; place < whole.size(); ++place) {
    CAPTURE(place);
    Bytes damaged = whole;
    damaged[place] ^= std::byte{0x81};
    CHECK(OUTCOME(Descriptor::deserialize(damaged)) == ErrorCode::invalid_argument);
  }
}

TEST_CASE("A descriptor describes its region and opens it", "[core][regions]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{memory, 5001};
    const Descriptor descriptor = link.owner.expose("data", owned, Access::read);
    CHECK(descriptor.name == "data");
    CHECK(descriptor.size == owned.size);
    CHECK(descriptor.access == Access::read);
    CHECK(descriptor.memory == memory);

    const RemoteRegion remote = link.peer.open(descriptor);
    CHECK(remote.descriptor().id == descriptor.id);
    CHECK(link.peer.open("data").descriptor().id == descriptor.id);
    CHECK(read_and_compare(link.context, remote, owned.contents) == kSame);
  });
}

TEST_CASE("Metadata reaches peers, up to its limit", "[regions]") {
  const Context owner(listening());
  std::array<std::byte, 8> bytes{};
  RegionSpec spec{"data", bytes, Access::read, std::string(1025, '\0')};
  CHECK(OUTCOME(owner.expose_all({&spec, 1})) == ErrorCode::limit_exceeded);
  spec.metadata.pop_back();
  const std::vector<Region> regions = owner.expose_all({&spec, 1});
  const Context user(connecting());
  const Peer peer = user.connect(owner.address());
  CHECK(peer.list().at(0).metadata == spec.metadata);
  const RemoteRegion remote = peer.open("data");
  CHECK(remote.descriptor().metadata == spec.metadata);
  // A temporary std::span owns nothing, so it may stand for memory.
  std::array<std::byte, 8> copied{std::byte{1}};
  remote.read(0, std::span(copied).first(4)).wait();
  CHECK((copied == bytes));
}

TEST_CASE("An anonymous region opens only by its descriptor", "[regions]") {
  const Partner owner;
  const BlockSpec owned{Memory::host(), 999};
  const Descriptor first = owner.expose("", owned);
  const Descriptor second = owner.process().run([](ChildState& state) {
    const Span part = state.blocks.at("").subspan(500, 499);
    return (state.regions["second"] = state.context->expose("", part, Access::read)).descriptor();
  });
  const Context context(connecting());
  const Peer peer = context.connect(owner.address());
  CHECK(peer.list().empty());
  CHECK_FALSE(OUTCOME(peer.open("")).succeeded());
  CHECK(read_and_compare(context, peer.open(first), owned.contents) == kSame);
  CHECK(read_and_compare(context, peer.open(second), owned.contents.from(500)) == kSame);
}

TEST_CASE("An edited descriptor gains no size or right", "[regions]") {
  const Link link;
  const BlockSpec owned{Memory::host(), 100};
  Descriptor edited = link.owner.expose("data", owned, Access::read);
  edited.size = 200;
  edited.access = Access::read_write;
  const RemoteRegion remote = link.peer.open(edited);
  Bytes local(100);
  CHECK(outcome_of(remote.read(50, local)) == ErrorCode::out_of_range);
  CHECK(outcome_of(remote.write(0, local)) == ErrorCode::access_denied);
  CHECK(link.owner.compare("data", owned.contents) == kSame);
}

TEST_CASE("Beginning to close waits for no peer, and closing afterwards does", "[regions]") {
  ContextOptions options = listening();
  options.peer_timeout = options.close_timeout = std::chrono::hours(1);
  const Context owner(options);
  Bytes bytes(100);
  Region region = owner.expose("data", bytes, Access::read_write);
  const Partner user;
  user.connect(owner.address());
  user.process().run([](ChildState& state) { state.remotes.push_back(state.peer.open("data")); });

  user.process().stop();
  region.begin_close();
  region.begin_close();
  const Region successor = owner.expose("data", bytes, Access::read);
  auto closing = std::async(std::launch::async, [&] { region.close(); });
  CHECK(closing.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  user.process().resume();
  closing.get();

  CHECK(OUTCOME(user.process().run([](ChildState& state) {
          Bytes local(1);
          state.remotes.back().write(0, local).wait();
        })) == ErrorCode::region_closed);
  CHECK(user.process().run([](ChildState& state) {
    return state.peer.open("data").descriptor().id;
  }) == successor.descriptor().id);
}

TEST_CASE("A restarted owner refuses handles from its former life", "[regions]") {
  Link link;
  const Descriptor former = link.owner.expose("data", {Memory::host(), 100});
  const RemoteRegion stale = link.peer.open(former);
  ContextOptions same_address = listening();
  same_address.listen = link.owner.address();
  link.owner.restart(same_address);
  const BlockSpec owned{Memory::host(), 100};
  link.owner.expose("data", owned);

  REQUIRE(link.peer.wait_for_disconnect(hang_timeout()));
  Bytes local(100);
  CHECK(outcome_of(stale.read(0, local)) == ErrorCode::disconnected);
  const Peer peer = link.context.connect(link.owner.address());
  CHECK(OUTCOME(peer.open(former)) == ErrorCode::region_closed);
  CHECK(read_and_compare(link.context, peer.open("data"), owned.contents) == kSame);
}

TEST_CASE("A closed region refuses its handles, and frees its name", "[core][regions]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{memory, 5001};
    const RemoteRegion stale = link.share("data", owned);
    CHECK(read_and_compare(link.context, stale, owned.contents) == kSame);
    link.owner.close("data");

    Bytes local(100);
    CHECK(outcome_of(stale.read(0, local)) == ErrorCode::region_closed);
    CHECK(outcome_of(stale.write(0, local)) == ErrorCode::region_closed);
    CHECK(link.owner.compare("data", owned.contents) == kSame);
    CHECK(OUTCOME(link.peer.open("data")) == ErrorCode::not_found);
    CHECK(OUTCOME(link.peer.open(stale.descriptor())) == ErrorCode::region_closed);

    const BlockSpec successor{memory, 5001};
    const RemoteRegion fresh = link.share("data", successor);
    CHECK(outcome_of(stale.read(0, local)) == ErrorCode::region_closed);
    CHECK(read_and_compare(link.context, fresh, successor.contents) == kSame);
  });
}

TEST_CASE("The list holds the named regions in order", "[regions]") {
  const Link link;
  CHECK(link.peer.list().empty());
  link.owner.expose("pears", {Memory::host(), 30}, Access::write);
  link.owner.expose("apples", {memories().back(), 10}, Access::read);
  link.owner.expose("closed", {Memory::host(), 20});
  link.owner.close("closed");

  const std::vector<Descriptor> listed = link.peer.list();
  REQUIRE(listed.size() == 2);
  CHECK(listed[0].name == "apples");
  CHECK(listed[0].size == 10);
  CHECK(listed[0].memory == memories().back());
  CHECK(listed[0].access == Access::read);
  CHECK(listed[1].name == "pears");
  CHECK(listed[1].access == Access::write);
  CHECK(link.peer.open(listed[1]).size() == 30);
}

TEST_CASE("A model's tensors are exposed and opened as lists", "[regions]") {
  each_memory([](Memory memory) {
    constexpr std::uint64_t kTensor = 37;
    const std::uint64_t count = scaled(1265, 100);
    const Link link;
    const BlockSpec owned{memory, count * kTensor};
    link.owner.expose("", owned);
    std::vector<std::string> names;
    for (std::uint64_t i = count; i > 0; --i) names.push_back("tensor " + std::to_string(i));

    const std::vector<Descriptor> descriptors = link.owner.process().run(
        [](ChildState& state, const std::vector<std::string>& all_names) {
          std::vector<RegionSpec> specs;
          specs.reserve(all_names.size());
          for (const std::string& name : all_names) {
            specs.push_back({name, state.blocks.at("").subspan(specs.size() * kTensor, kTensor)});
          }
          std::vector<Descriptor> result;
          for (Region& region : state.context->expose_all(specs)) {
            result.push_back(region.descriptor());
            state.regions[result.back().name] = std::move(region);
          }
          return result;
        },
        names);
    CHECK(link.peer.list().size() == count);

    for (const auto& remotes : {link.peer.open_all(names), link.peer.open_all(descriptors)}) {
      REQUIRE(remotes.size() == count);
      const Block local(link.context, {memory, owned.size});
      Batch batch;
      for (std::uint64_t i = 0; i < count; ++i) {
        batch.add(remotes[i], 0, local.subspan(i * kTensor, kTensor));
      }
      link.peer.read(batch).wait();
      CHECK(local.compare(owned.contents) == kSame);
    }
  });
}

TEST_CASE("An unknown name is not found", "[regions][errors]") {
  const Link link;
  const BlockSpec owned{Memory::host(), 100};
  link.owner.expose("data", owned);
  const Outcome one = OUTCOME(link.peer.open("dada"));
  const Outcome several = OUTCOME(link.peer.open_all(std::array<std::string, 2>{"data", "dada"}));
  CAPTURE(one, several);
  CHECK(one == ErrorCode::not_found);
  CHECK(one.mentions("dada"));
  CHECK(several == ErrorCode::not_found);
  CHECK(several.mentions("dada"));
  CHECK(OUTCOME(link.peer.open("line\nbreak")).code.has_value());
  CHECK(read_and_compare(link.context, link.peer.open("data"), owned.contents) == kSame);
}

TEST_CASE("A name is exposed only once", "[regions][errors]") {
  const Context context(connecting());
  Bytes memory(100);
  const Region region = context.expose("taken", memory, Access::read);
  const Outcome again = OUTCOME(context.expose("taken", memory, Access::read));
  CAPTURE(again);
  CHECK(again == ErrorCode::already_exists);
  CHECK(again.mentions("taken"));

  const std::array clashing{RegionSpec{"free", memory}, RegionSpec{"taken", memory}};
  const std::array repeating{RegionSpec{"free", memory}, RegionSpec{"free", memory}};
  CHECK(OUTCOME(context.expose_all(clashing)) == ErrorCode::already_exists);
  CHECK(OUTCOME(context.expose_all(repeating)) == ErrorCode::already_exists);
  CHECK(context.expose("free", memory, Access::read).descriptor().name == "free");
}

TEST_CASE("A bad range fails that call alone", "[core][regions][errors]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{memory, 1000};
    const RemoteRegion remote = link.share("data", owned);
    const BlockSpec untouched{memory, 1001};
    const Block local(link.context, untouched);
    const std::array<std::array<std::uint64_t, 2>, 7> ranges{{{0, 1001},
                                                              {1, 1000},
                                                              {1000, 1},
                                                              {1001, 0},
                                                              {4 * kGiB, 1},
                                                              {UINT64_MAX, 2},
                                                              {UINT64_MAX - 499, 1000}}};
    for (const auto& range : ranges) {
      CAPTURE(range[0], range[1]);
      const Span span = local.subspan(0, range[1]);
      CHECK(outcome_of(remote.read(range[0], span)) == ErrorCode::out_of_range);
      CHECK(outcome_of(remote.write(range[0], span)) == ErrorCode::out_of_range);
    }
    CHECK(local.compare(untouched.contents) == kSame);
    CHECK(link.owner.compare("data", owned.contents) == kSame);
    CHECK(read_and_compare(link.context, remote, owned.contents) == kSame);
  });
}

TEST_CASE("A missing right fails that call alone", "[core][regions][errors]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{memory, 1000};
    const RemoteRegion read_only = link.share("read-only", owned, Access::read);
    const RemoteRegion write_only = link.share("write-only", owned, Access::write);
    const BlockSpec own{memory, 1000};
    const Block local(link.context, own);

    CHECK(outcome_of(read_only.write(0, local.span())) == ErrorCode::access_denied);
    CHECK(outcome_of(write_only.read(0, local.span())) == ErrorCode::access_denied);
    CHECK(local.compare(own.contents) == kSame);
    CHECK(read_and_compare(link.context, read_only, owned.contents) == kSame);
    write_only.write(0, local.span()).wait();
    CHECK(link.owner.compare("write-only", own.contents) == kSame);
  });
}

TEST_CASE("A null pointer is refused", "[regions][errors]") {
  const Link link;
  const BlockSpec owned{Memory::host(), 100};
  const RemoteRegion remote = link.share("data", owned);
  const Span null(nullptr, 10);
  CHECK(OUTCOME(link.context.expose("null", null, Access::read)) == ErrorCode::invalid_argument);
  CHECK(outcome_of(remote.read(0, null)) == ErrorCode::invalid_argument);
  CHECK(outcome_of(remote.write(0, null)) == ErrorCode::invalid_argument);
  CHECK(read_and_compare(link.context, remote, owned.contents) == kSame);
}

TEST_CASE("A missing device is named", "[regions][errors]") {
  const Context context(connecting());
  CHECK(OUTCOME(context.allocate(1, Memory::cuda(99))) == ErrorCode::no_device);
  CHECK(OUTCOME(context.allocate(1, Memory::hip(99))) == ErrorCode::no_device);
  CHECK(context.allocate(1, Memory::best_gpu()).size() == 1);
}

}  // namespace
}  // namespace yonder::test
