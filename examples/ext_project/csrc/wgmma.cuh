// One wgmma of shape 64 x 8, for sm_90a: A comes from registers, and B from shared memory.
#pragma once

#include <cstdint>

// Stores B as two core matrices, each 8 rows of 16 bytes, and returns their descriptor.
__device__ inline std::uint64_t share_b(const std::uint32_t (&b)[2]) {
  __shared__ __align__(128) std::uint32_t cores[2][32];
  __syncthreads();  // Every warp has finished with the last step's.
  if (threadIdx.x < 32) {
    cores[0][threadIdx.x] = b[0];
    cores[1][threadIdx.x] = b[1];
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  const std::uint64_t address = (__cvta_generic_to_shared(cores) & 0x3FFFF) >> 4, stride = sizeof(cores[0]) >> 4;
  return address | stride << 16 | stride << 32;
}

// The 0 after the descriptor makes the instruction set d instead of adding to it.
#define WGMMA(shape_and_types, last_operands, d, a, b)                                                \
  asm volatile("wgmma.fence.sync.aligned;\n"                                                          \
               "wgmma.mma_async.sync.aligned." shape_and_types                                        \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, 0, " last_operands ";\n"                           \
               "wgmma.commit_group.sync.aligned;\n"                                                   \
               "wgmma.wait_group.sync.aligned 0;"                                                     \
               : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])                                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(share_b(b))                          \
               : "memory")
