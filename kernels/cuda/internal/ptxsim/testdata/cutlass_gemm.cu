// NVIDIA's own matmuls, which are known to be right on hardware: D[m,n] = A[m,k] B[k,n] in 32 bits.
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm.h>

using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <typename Element, typename LayoutB, typename Architecture, typename Sum, typename Operator>
__device__ void multiply(Element* a, Element* b, Sum* d, int m, int n, int k) {
  constexpr int vector = 16 / sizeof(Element), stages = 3;
  using Gemm = typename cutlass::gemm::kernel::DefaultGemm<
      Element, RowMajor, vector, Element, LayoutB, vector, Sum, RowMajor, Sum, cutlass::arch::OpClassTensorOp,
      Architecture, GemmShape<64, 64, 4 * vector>, GemmShape<32, 32, 4 * vector>, GemmShape<16, 8, 2 * vector>,
      cutlass::epilogue::thread::LinearCombination<Sum, 4>,
      cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, stages, false, Operator>::GemmKernel;
  extern __shared__ __align__(16) char storage[];
  typename Gemm::Params params({m, n, k}, {int(gridDim.x), int(gridDim.y), 1}, {a, RowMajor(k)},
                               {b, LayoutB::packed({k, n})}, {d, RowMajor(n)}, {d, RowMajor(n)}, {1, 0});
  Gemm()(params, *reinterpret_cast<typename Gemm::SharedStorage*>(storage));
}

#define KERNEL(name, Element, LayoutB, Architecture, Sum, Operator)                          \
  extern "C" __global__ void name(Element* a, Element* b, Sum* d, int m, int n, int k) {     \
    multiply<Element, LayoutB, Architecture, Sum, cutlass::arch::Operator>(a, b, d, m, n, k); \
  }

#if __CUDA_ARCH__ < 890
KERNEL(bf16, cutlass::bfloat16_t, ColumnMajor, cutlass::arch::Sm80, float, OpMultiplyAdd)
KERNEL(bf16_row_major, cutlass::bfloat16_t, RowMajor, cutlass::arch::Sm80, float, OpMultiplyAdd)
KERNEL(f16, cutlass::half_t, ColumnMajor, cutlass::arch::Sm80, float, OpMultiplyAdd)
KERNEL(s8, int8_t, ColumnMajor, cutlass::arch::Sm80, int, OpMultiplyAddSaturate)
#else
KERNEL(e4m3, cutlass::float_e4m3_t, ColumnMajor, cutlass::arch::Sm89, float, OpMultiplyAdd)
#endif
