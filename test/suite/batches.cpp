// Batches, checked against plain memcpy.
#include <array>

#include "support/layout.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

/// A remote region, local memory, and the pieces that a batch should move between them.
struct Pairing {
  Pairing(const Link& link, const BlockSpec& owned, const BlockSpec& own)
      : name(std::to_string(owned.contents.seed)),
        remote(link.share(name, owned)),
        local(link.context, own) {}

  std::string name;
  RemoteRegion remote;
  Block local;
  std::vector<Piece> pieces;
};

/// Runs the batch in both directions, each time on new bytes.
void check_batch(const Link& link, const Batch& batch, const std::vector<const Pairing*>& all) {
  for (const bool writing : {false, true}) {
    std::vector<std::array<Bytes, 2>> models;
    for (const Pairing* pairing : all) {
      const Pattern theirs = Pattern::fresh();
      const Pattern ours = Pattern::fresh();
      link.owner.fill(pairing->name, theirs);
      pairing->local.fill(ours);
      Bytes remote = theirs.bytes(pairing->remote.size());
      Bytes local = ours.bytes(pairing->local.span().size());
      writing ? model_write(remote, local, pairing->pieces)
              : model_read(remote, local, pairing->pieces);
      models.push_back({std::move(remote), std::move(local)});
    }
    const Transfer transfer = writing ? link.peer.write(batch) : link.peer.read(batch);
    transfer.wait();
    for (std::size_t index = 0; index < all.size(); ++index) {
      CAPTURE(writing, index, transfer.path());
      REQUIRE(compare(link.owner.bytes(all[index]->name), models[index][0]) == kSame);
      REQUIRE(compare(all[index]->local.bytes(), models[index][1]) == kSame);
    }
  }
}

/// Two regions: one with the given shape, and one with a few small pieces.
void check_random_batch(const Link& link, Memory remote, Memory local, std::uint64_t count,
                        std::uint64_t largest) {
  const std::uint64_t seed = next_seed();
  CAPTURE(first_seed(), seed, count, largest);
  std::mt19937_64 random(seed);
  const auto spec = [&](Memory memory, std::uint64_t size) {
    const Origin origin = random() % 3 == 0 ? Origin::caller : Origin::buffer;
    return BlockSpec{memory, size, Pattern::fresh(), origin, random() % 16};
  };
  Batch batch;
  const auto add = [&](Layout layout) {
    const BlockSpec owned = spec(remote, layout.remote_size);
    Pairing pairing(link, owned, spec(local, layout.local_size));
    pairing.pieces = std::move(layout.pieces);
    batch.add(pairing.remote, pairing.local.span(), pairing.pieces);
    return pairing;
  };
  const Pairing first = add(random_layout(random, count, largest));
  const Pairing second = add(random_layout(random, 1 + random() % 20, 3000));
  check_batch(link, batch, {&first, &second});
}

void check_random_batches(std::optional<std::uint64_t> pack_below, unsigned lanes) {
  each_pairing([&](Memory remote, Memory local) {
    CAPTURE(pack_below.value_or(UINT64_MAX), lanes);
    ContextOptions owner_options = listening();
    ContextOptions own_options = connecting();
    owner_options.lanes = own_options.lanes = lanes;
    own_options.pack_below = pack_below;
    const Link link(owner_options, own_options);
    check_random_batch(link, remote, local, scaled(400, 60), 100);
    check_random_batch(link, remote, local, scaled(150, 20), 40 * kKiB);
    check_random_batch(link, remote, local, 20, scaled(2500, 300) * kKiB + 1);
  });
}

TEST_CASE("A batch takes pieces in every form, across regions", "[core][batches]") {
  each_pairing([](Memory remote, Memory local) {
    const Link link;
    Pairing first(link, {remote, 30'000}, {local, 30'000});
    Pairing second(link, {remote, 9 * 576UL}, {local, 7 * 576UL, Pattern::fresh(), Origin::caller});
    const std::vector<std::uint64_t> remote_pages{8, 0, 3, 4};
    const std::vector<std::uint64_t> local_pages{1, 6, 2, 3};
    const std::array listed{Piece{200, 300, 1}, Piece{500, 500, 0}, Piece{1000, 2001, 20'001}};

    Batch batch;
    batch.add(first.remote, 7, first.local.subspan(3, 99))
        .add_pages(second.remote, second.local.span(), 576, remote_pages, local_pages)
        .add(first.remote, first.local.span(), listed)
        .add(first.remote, first.local.span(), Strided{{25'000, 24'000, 33}, 3, 50, 1001});
    first.pieces = {{7, 3, 99},           listed[0],           listed[2], {25'000, 24'000, 33},
                    {25'050, 25'001, 33}, {25'100, 26'002, 33}};
    second.pieces = pieces_of_pages(576, remote_pages, local_pages);
    CHECK(batch.byte_count() == 99 + 4 * 576 + 1 + 20'001 + 3 * 33);
    check_batch(link, batch, {&first, &second});
  });
}

TEST_CASE("One batch mixes kinds of memory, and is used again and again", "[batches]") {
  const Link link;
  std::mt19937_64 random(next_seed());
  std::vector<std::unique_ptr<Pairing>> owned;
  std::vector<const Pairing*> all;
  Batch batch;
  for (const Memory remote : memories()) {
    for (const Memory local : memories()) {
      const Layout layout = random_layout(random, 30, 100 * kKiB);
      Pairing& pairing = *owned.emplace_back(std::make_unique<Pairing>(
          link, BlockSpec{remote, layout.remote_size}, BlockSpec{local, layout.local_size}));
      pairing.pieces = layout.pieces;
      batch.add(pairing.remote, pairing.local.span(), pairing.pieces);
      all.push_back(&pairing);
    }
  }
  for (int round = 0; round < 3; ++round) check_batch(link, batch, all);
}

TEST_CASE("Neighbours merge, and empty pieces vanish", "[batches]") {
  const Link link;
  Pairing pairing(link, {Memory::host(), 10'000}, {Memory::host(), 10'000});
  const RemoteRegion& remote = pairing.remote;
  const Span local = pairing.local.span();
  Batch batch;
  CHECK(outcome_of(link.peer.read(batch)).succeeded());

  batch.add(remote, local, std::array{Piece{0, 10, 5}, Piece{99, 99, 0}, Piece{5, 15, 95}});
  CHECK(batch.piece_count() == 1);
  batch.add(remote, local, Strided{{100, 110, 20}, 10, 20, 20});
  CHECK(batch.piece_count() == 1);
  // A neighbour on one side only.
  batch.add(remote, local, std::array{Piece{300, 400, 50}});
  CHECK(batch.piece_count() == 2);
  CHECK(batch.byte_count() == 350);
  pairing.pieces = {{0, 10, 300}, {300, 400, 50}};
  check_batch(link, batch, {&pairing});

  batch.clear();
  CHECK(batch.piece_count() == 0);
  CHECK(batch.byte_count() == 0);
  const std::vector<std::uint64_t> remote_pages{4, 5, 6, 1};
  const std::vector<std::uint64_t> local_pages{0, 1, 2, 3};
  batch.add_pages(remote, local, 1000, remote_pages, local_pages);
  CHECK(batch.piece_count() == 2);
  pairing.pieces = pieces_of_pages(1000, remote_pages, local_pages);
  check_batch(link, batch, {&pairing});
}

TEST_CASE("Neighbours merge in a list that outgrows the cache", "[batches]") {
  constexpr std::uint64_t kPairs = 35'000;
  constexpr std::uint64_t kPage = 3;
  const Link link;
  const BlockSpec spec{Memory::host(), (2 * kPairs + 1) * kPage};
  Pairing pairing(link, spec, spec);
  // The first pair extends the piece before it, and the others go in reverse on this side.
  std::vector<std::uint64_t> remote_pages;
  std::vector<std::uint64_t> local_pages;
  for (std::uint64_t i = 0; i < 2 * kPairs; ++i) {
    remote_pages.push_back(1 + i);
    local_pages.push_back(1 + (kPairs - i / 2) % kPairs * 2 + i % 2);
  }
  Batch batch;
  batch.add(pairing.remote, 0, pairing.local.subspan(0, kPage));
  batch.add_pages(pairing.remote, pairing.local.span(), kPage, remote_pages, local_pages);
  CHECK(batch.piece_count() == kPairs);
  pairing.pieces = pieces_of_pages(kPage, remote_pages, local_pages);
  pairing.pieces.push_back({0, 0, kPage});
  check_batch(link, batch, {&pairing});
}

TEST_CASE("A bad piece is refused, and its call adds nothing", "[batches][errors]") {
  constexpr ErrorCode kRange = ErrorCode::out_of_range;
  const Link link;
  Pairing pairing(link, {Memory::host(), 1000}, {Memory::host(), 500});
  const RemoteRegion& remote = pairing.remote;
  const Span local = pairing.local.span();
  pairing.pieces = {{0, 0, 10}};
  Batch batch;
  batch.add(remote, local, pairing.pieces);

  // Each call begins with a good piece that would merge with the one above.
  const Piece good{10, 10, 10};
  for (const Piece& bad : {Piece{991, 0, 10}, Piece{0, 491, 10}, Piece{UINT64_MAX, 0, 2},
                           Piece{0, UINT64_MAX, 2}, Piece{2, 2, UINT64_MAX}}) {
    CAPTURE(bad.remote_offset, bad.local_offset, bad.size);
    CHECK(OUTCOME(batch.add(remote, local, std::array{good, bad})) == kRange);
  }
  CHECK(OUTCOME(batch.add(remote, 501, local)) == kRange);
  CHECK(OUTCOME(batch.add(remote, local, Strided{good, 11, 100, 10})) == kRange);
  CHECK(OUTCOME(batch.add(remote, local, Strided{good, 6, 10, 100})) == kRange);
  CHECK(OUTCOME(batch.add(remote, local, Strided{good, 3, UINT64_MAX / 2 + 1, 10})) == kRange);

  using Pages = std::vector<std::uint64_t>;
  CHECK(OUTCOME(batch.add_pages(remote, local, 10, Pages{1, 100}, Pages{1, 2})) == kRange);
  CHECK(OUTCOME(batch.add_pages(remote, local, 10, Pages{1, 2}, Pages{1, 50})) == kRange);
  CHECK(OUTCOME(batch.add_pages(remote, local, 16, Pages{UINT64_MAX / 16 + 1}, Pages{2})) ==
        kRange);
  CHECK(OUTCOME(batch.add_pages(remote, local, 10, Pages{1, 2}, Pages{1})) ==
        ErrorCode::invalid_argument);

  CHECK(batch.piece_count() == 1);
  CHECK(batch.byte_count() == 10);
  check_batch(link, batch, {&pairing});
}

TEST_CASE("A batch obeys each region's rights, life and peer", "[batches][errors]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{memory, 1000};
    const RemoteRegion open = link.share("open", owned);
    const RemoteRegion read_only = link.share("read-only", owned, Access::read);
    const Block local(link.context, {memory, 2000});
    Batch batch;
    batch.add(open, local.span(), Strided{{0, 0, 10}, 20, 50, 50});
    batch.add(read_only, local.span(), Strided{{0, 1000, 10}, 20, 50, 50});

    CHECK(outcome_of(link.peer.write(batch)) == ErrorCode::access_denied);
    CHECK(link.owner.compare("read-only", owned.contents) == kSame);
    CHECK(outcome_of(link.peer.read(batch)).succeeded());

    const Peer other = link.context.connect(link.owner.address());
    CHECK(outcome_of(other.read(batch)) == ErrorCode::invalid_argument);
    CHECK(OUTCOME(batch.add(other.open("open"), 0, local.subspan(0, 1))) ==
          ErrorCode::invalid_argument);

    link.owner.close("read-only");
    CHECK(outcome_of(link.peer.read(batch)) == ErrorCode::region_closed);
    link.owner.fill("open", owned.contents);
    CHECK(read_and_compare(link.context, open, owned.contents) == kSame);
  });
}

TEST_CASE("Changing or destroying a batch leaves its transfers alone", "[batches]") {
  each_memory([](Memory memory) {
    constexpr std::uint64_t kPage = 576;
    const std::uint64_t count = scaled(3000, 300);
    const Link link;
    const BlockSpec owned{memory, count * kPage};
    const RemoteRegion remote = link.share("data", owned);
    const std::vector<std::uint64_t> pages = shuffled_indices(count, next_seed());
    const BlockSpec spare{memory, owned.size};
    const Block untouched(link.context, spare);
    const Block first(link.context, spare);
    const Block second(link.context, spare);

    // With the owner stopped, most providers keep both transfers pending meanwhile.
    link.owner.process().stop();
    auto batch = std::make_unique<Batch>();
    const Transfer one =
        link.peer.read(batch->add_pages(remote, first.span(), kPage, pages, pages));
    batch->add(remote, 0, untouched.span());
    batch->clear();
    const Transfer two =
        link.peer.read(batch->add_pages(remote, second.span(), kPage, pages, pages));
    batch.reset();
    link.owner.process().resume();

    one.wait();
    two.wait();
    CHECK(first.compare(owned.contents) == kSame);
    CHECK(second.compare(owned.contents) == kSame);
    CHECK(untouched.compare(spare.contents) == kSame);
  });
}

TEST_CASE("pack_below decides which pieces are packed", "[batches][paths]") {
  for (const std::uint64_t pack_below : {0, 1000}) {
    CAPTURE(pack_below);
    ContextOptions options = connecting();
    options.pack_below = pack_below;
    options.local = false;
    const Link link(listening(), options);
    const Pairing pairing(link, {Memory::host(), 100'000}, {Memory::host(), 100'000});
    Batch batch;
    batch.add(pairing.remote, pairing.local.span(), Strided{{0, 0, 576}, 100, 600, 700});
    const Transfer transfer = link.peer.read(batch, {.allow_fallback = false});
    transfer.wait();
    CHECK(transfer.path().route == (pack_below == 0 ? Route::direct : Route::packed));
  }
}

TEST_CASE("Random batches match memcpy with nothing packed", "[batches][random]") {
  check_random_batches(0, 1);
}

TEST_CASE("Random batches match memcpy with nothing packed, on lanes", "[batches][random]") {
  check_random_batches(0, 3);
}

TEST_CASE("Random batches match memcpy by default", "[batches][random]") {
  check_random_batches(std::nullopt, 1);
}

TEST_CASE("Random batches match memcpy by default, on lanes", "[batches][random]") {
  check_random_batches(std::nullopt, 3);
}

TEST_CASE("Random batches match memcpy with everything packed", "[batches][random]") {
  check_random_batches(kGiB, 1);
}

TEST_CASE("Random batches match memcpy with everything packed, on lanes", "[batches][random]") {
  check_random_batches(kGiB, 3);
}

TEST_CASE("Two million pieces arrive", "[batches][many-pieces]") {
  each_memory([](Memory memory) {
    if (is_slow()) return skip("two million pieces take too long under emulation");
    constexpr std::uint64_t kCount = 2'000'000;
    constexpr std::uint64_t kPage = 5;
    const Link link;
    Pairing pairing(link, {memory, kCount * kPage}, {memory, kCount * kPage});
    const std::vector<std::uint64_t> remote_pages = shuffled_indices(kCount, next_seed());
    const std::vector<std::uint64_t> local_pages = shuffled_indices(kCount, next_seed());
    pairing.pieces = pieces_of_pages(kPage, remote_pages, local_pages);
    Batch batch;
    batch.add_pages(pairing.remote, pairing.local.span(), kPage, remote_pages, local_pages);
    CHECK(batch.byte_count() == kCount * kPage);
    check_batch(link, batch, {&pairing});
  });
}

}  // namespace
}  // namespace yonder::test
