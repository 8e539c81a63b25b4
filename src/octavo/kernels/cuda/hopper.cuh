// Hopper's copy engine, its barriers and its warpgroup products. The tests have a twin of this
// file.
#pragma once

#include <cuda.h>

#include "octavo/kernels/cuda/kernel.cuh"
#include "octavo/kernels/cuda/tensor_view.h"

/// Whether this compiler pass may use what is below. In the others, kernels that do are left empty.
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define OCTAVO_HOPPER 1
#else
#define OCTAVO_HOPPER 0
#endif

namespace octavo::cuda {

/// A TensorView for the copy engine. A kernel takes it as a __grid_constant__.
using TensorMap = CUtensorMap;
TensorMap make_tensor_map(const TensorView& view);

#if OCTAVO_HOPPER

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map));
}

/// Lives in shared memory. A phase ends once its threads have arrived, and all the bytes that they
/// announced.
class Barrier {
 public:
  /// One thread does this, and then all call __syncthreads.
  __device__ __forceinline__ void reset(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\nfence.proxy.async.shared::cta;"
                 :
                 : "r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }
  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(shared_address(this))
                 : "memory");
  }
  __device__ __forceinline__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  /// Until the latest phase with this parity has ended. At first, an odd one just has.
  __device__ __forceinline__ void wait(int parity) {
    asm volatile(
        "{\n.reg .pred ended;\nagain:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;\n}"
        :
        : "r"(shared_address(this)), "r"(parity)
        : "memory");
  }

 private:
  uint64_t state_;
};

// Copies into shared memory. Each counts its bytes on a barrier.

__device__ __forceinline__ void fetch_bytes(void* to, const void* from, int bytes, Barrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&done))
      : "memory");
}

/// A box of a matrix.
__device__ __forceinline__ void fetch_rows(void* to, const TensorMap& map, int channel, int row,
                                           Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];"
      :
      : "r"(shared_address(to)), "l"(&map), "r"(channel), "r"(row), "r"(shared_address(&done))
      : "memory");
}

/// One tap, `right` and `down` from the first, of the window at (x, y) and of those that follow it.
__device__ __forceinline__ void fetch_taps(void* to, const TensorMap& map, int channel, int x,
                                           int y, int image, uint16_t right, uint16_t down,
                                           Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
      :
      : "r"(shared_address(to)), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image),
        "r"(shared_address(&done)), "h"(right), "h"(down)
      : "memory");
}

/// Describes a matrix in shared memory whose rows have `depth` bytes, 64 or 128, and are swizzled
/// as the copy engine does it. Adding n moves it on by 16 n bytes.
__device__ __forceinline__ uint64_t describe_matrix(const void* matrix, int depth) {
  const uint64_t swizzle = depth == 128 ? 1 : 2;
  return (shared_address(matrix) >> 4) | (uint64_t{1} << 16) | (uint64_t(8 * depth >> 4) << 32) |
         (swizzle << 62);
}

/// Before each batch of `start_product`.
__device__ __forceinline__ void open_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void close_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Until at most `kPending` of the warp's batches are left.
template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(kPending) : "memory");
}
/// Keeps the compiler from reading a sum before this point.
__device__ __forceinline__ void pin(int32_t& sum) { asm volatile("" : "+r"(sum) : : "memory"); }

#define OCTAVO_4_SUMS(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define OCTAVO_32_SUMS(i)                                                              \
  OCTAVO_4_SUMS(i), OCTAVO_4_SUMS(i + 4), OCTAVO_4_SUMS(i + 8), OCTAVO_4_SUMS(i + 12), \
      OCTAVO_4_SUMS(i + 16), OCTAVO_4_SUMS(i + 20), OCTAVO_4_SUMS(i + 24), OCTAVO_4_SUMS(i + 28)

/// Four warps multiply 64 rows of 32 uint8 from `a` by `kColumns` rows of 32 int8 from `b`, and
/// add the products to the sums. Each warp has 16 rows. Within them, each four sums of a lane are
/// as for `multiply_bytes`, for the next 8 columns.
template <int kColumns>
__device__ __forceinline__ void start_product(int32_t (&sums)[kColumns / 2], uint64_t a,
                                              uint64_t b) {
  if constexpr (kColumns == 64) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k32.s32.u8.s8 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
        "}, %32, %33, 1;"
        : OCTAVO_32_SUMS(0)
        : "l"(a), "l"(b));
  } else if constexpr (kColumns == 128) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k32.s32.u8.s8 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
        "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
        "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, %64, %65, 1;"
        : OCTAVO_32_SUMS(0), OCTAVO_32_SUMS(32)
        : "l"(a), "l"(b));
  } else {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n256k32.s32.u8.s8 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
        "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
        "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
        "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "
        "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, "
        "%103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, "
        "%117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
        "}, %128, %129, 1;"
        : OCTAVO_32_SUMS(0), OCTAVO_32_SUMS(32), OCTAVO_32_SUMS(64), OCTAVO_32_SUMS(96)
        : "l"(a), "l"(b));
  }
}

#undef OCTAVO_32_SUMS
#undef OCTAVO_4_SUMS

#endif

}  // namespace octavo::cuda
