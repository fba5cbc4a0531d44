// What a GPU does within one process and with no library in the way. compare.py builds this.
//
// Usage: cuda_reference SECONDS (POOL_BYTES PIECE COUNT)...
// Prints one line of JSON for each shape. One piece is a cudaMemcpy; more are one gather kernel,
// whose indices are on the device before the clock starts. Both are timed from launch to
// synchronisation.

#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Word = uint4;
using Pages = std::vector<std::uint64_t>;

constexpr unsigned threads_per_block = 256;
constexpr std::size_t fewest_samples = 10;

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

template <typename Element>
auto device_array(std::uint64_t count) {
  Element* data = nullptr;
  check(cudaMalloc(&data, count * sizeof(Element)));
  return std::unique_ptr<Element, decltype(&cudaFree)>(data, cudaFree);
}

__global__ void label_words(Word* words, std::uint64_t count) {
  const std::uint64_t i = std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) {
    words[i] = {static_cast<unsigned>(i), 0, 0, 0};
  }
}

/// One block for each piece.
__global__ void gather(Word* __restrict__ to, const Word* __restrict__ from,
                       const std::uint64_t* to_pages, const std::uint64_t* from_pages,
                       std::uint64_t words_per_piece) {
  to += to_pages[blockIdx.x] * words_per_piece;
  from += from_pages[blockIdx.x] * words_per_piece;
#pragma unroll 4
  for (std::uint64_t i = threadIdx.x; i < words_per_piece; i += blockDim.x) {
    to[i] = from[i];
  }
}

void draw(Pages& pages, std::uint64_t count, std::uint64_t* on_device) {
  static std::mt19937_64 random;
  for (std::uint64_t i = 0; i < count; ++i) {
    std::swap(pages[i], pages[i + random() % (pages.size() - i)]);
  }
  check(cudaMemcpy(on_device, pages.data(), count * sizeof(pages[0]), cudaMemcpyHostToDevice));
}

void check_pieces(const Word* to, std::uint64_t pool_words, std::uint64_t words_per_piece,
                  std::uint64_t count, const Pages& to_pages, const Pages& from_pages) {
  std::vector<Word> found(pool_words);
  check(cudaMemcpy(found.data(), to, pool_words * sizeof(Word), cudaMemcpyDeviceToHost));
  for (std::uint64_t piece = 0; piece < count; ++piece) {
    for (std::uint64_t i = 0; i < words_per_piece; ++i) {
      if (found[to_pages[piece] * words_per_piece + i].x !=
          static_cast<unsigned>(from_pages[piece] * words_per_piece + i)) {
        throw std::runtime_error("the copy left wrong bytes");
      }
    }
  }
}

double median_us(double seconds, std::uint64_t pool, std::uint64_t piece, std::uint64_t count) {
  if (piece == 0 || piece % sizeof(Word) != 0 || count == 0 || count > pool / piece) {
    throw std::runtime_error("pieces must be multiples of 16 bytes, and fit in the pool");
  }
  const std::uint64_t pool_words = pool / sizeof(Word);
  const std::uint64_t words_per_piece = piece / sizeof(Word);
  const auto from = device_array<Word>(pool_words);
  const auto to = device_array<Word>(pool_words);
  label_words<<<pool_words / threads_per_block + 1, threads_per_block>>>(from.get(), pool_words);

  Pages from_pages(pool / piece);
  std::iota(from_pages.begin(), from_pages.end(), 0);
  Pages to_pages = from_pages;
  const auto from_indices = device_array<std::uint64_t>(count);
  const auto to_indices = device_array<std::uint64_t>(count);

  std::vector<double> samples;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  while (samples.size() < fewest_samples || Clock::now() < end) {
    draw(from_pages, count, from_indices.get());
    draw(to_pages, count, to_indices.get());
    check(cudaDeviceSynchronize());
    const Clock::time_point start = Clock::now();
    if (count == 1) {
      check(cudaMemcpyAsync(to.get() + to_pages[0] * words_per_piece,
                            from.get() + from_pages[0] * words_per_piece, piece,
                            cudaMemcpyDeviceToDevice));
    } else {
      gather<<<count, threads_per_block>>>(to.get(), from.get(), to_indices.get(),
                                           from_indices.get(), words_per_piece);
    }
    check(cudaStreamSynchronize(nullptr));
    samples.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    check(cudaGetLastError());
  }
  check_pieces(to.get(), pool_words, words_per_piece, count, to_pages, from_pages);
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5 || (argc - 2) % 3 != 0) {
    std::fputs("Usage: cuda_reference SECONDS (POOL_BYTES PIECE COUNT)...\n", stderr);
    return 2;
  }
  for (int i = 2; i < argc; i += 3) {
    const std::uint64_t piece = std::stoull(argv[i + 1]);
    const std::uint64_t count = std::stoull(argv[i + 2]);
    const double p50_us = median_us(std::stod(argv[1]), std::stoull(argv[i]), piece, count);
    std::printf("{\"p50_us\": %.3f, \"gb_per_s\": %.6f}\n", p50_us,
                static_cast<double>(piece * count) / p50_us / 1000);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_reference: %s\n", error.what());
  return 1;
}
