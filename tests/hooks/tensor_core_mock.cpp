// A mock for a GPU: one thread for each lane, and mma.m16n8k32 for E4M3 with the PTX manual's fragment layout.
#include <pthread.h>

#include <cmath>
#include <thread>
#include <vector>

#define __device__
thread_local struct { int x; } threadIdx, blockIdx;
#include "tile.cuh"

static pthread_barrier_t barrier;
static float a_matrix[4][16][32], b_matrix[4][32][8];

static float e4m3(const std::uint32_t* words, int element) {
  const int code = words[element / 4] >> (element % 4 * 8) & 255, exponent = code >> 3 & 15, mantissa = code & 7;
  return (code & 128 ? -1 : 1) * (exponent ? std::ldexp(8 + mantissa, exponent - 10) : std::ldexp(mantissa, -9));
}

static void mma(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
  for (int i = 0; i < 16; ++i) {
    const int row = i < 4 || (i >= 8 && i < 12) ? group : group + 8;
    a_matrix[warp][row][in_group * 4 + (i & 3) + (i < 8 ? 0 : 16)] = e4m3(a, i);
  }
  for (int i = 0; i < 8; ++i) b_matrix[warp][in_group * 4 + (i & 3) + (i < 4 ? 0 : 16)][group] = e4m3(b, i);
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < 4; ++i) {
    d[i] = 0;
    for (int k = 0; k < 32; ++k) {
      d[i] += a_matrix[warp][i < 2 ? group : group + 8][k] * b_matrix[warp][k][in_group * 2 + (i & 1)];
    }
  }
  pthread_barrier_wait(&barrier);
}

extern "C" void fp8_gemm(const std::uint8_t* a, const std::uint8_t* b, const float* a_scale, const float* b_scale,
                         float* out, int m, int n, int k) {
  const Gemm gemm = {a, b, a_scale, b_scale, out, m, n, k};
  pthread_barrier_init(&barrier, nullptr, kThreads);
  for (int block = 0; block < static_cast<int>(tile_count(gemm)); ++block) {
    std::vector<std::thread> threads;
    for (int lane = 0; lane < kThreads; ++lane) {
      threads.emplace_back([&, lane] {
        threadIdx.x = lane, blockIdx.x = block;
        gemm_tile(gemm, mma);
      });
    }
    for (auto& thread : threads) thread.join();
  }
  pthread_barrier_destroy(&barrier);
}
