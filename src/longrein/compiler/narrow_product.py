"""A matrix product for narrow layers on the CPU, as C++ that becomes a part of the compiled program.

A library's product spends time on choosing a method and packing its operands. With a result of 64 columns that is a
third of its time, and with few rows most of it. Here all sizes are known when the code is compiled.
"""

import zlib
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import register_lowering

_WIDEST = 128  # columns of the result. Beyond this, packing the operands pays.
_COLUMNS_OF_A_TILE = {"AVX2": 16, "AVX512": 32}  # two vectors

_SOURCE = """
#include <torch/csrc/inductor/cpp_prefix.h>

// A tile of ROWS x 2 vectors of the result stays in registers, while `depth` terms are added to it.
template <int ROWS, long N, long ROW_STRIDE, long INNER_STRIDE>
inline void longrein_tile(const float* left, const float* right, float* result, long depth, bool is_first) {
    using Vector = at::vec::Vectorized<float>;
    Vector sums[ROWS][2];
    #pragma GCC unroll 16
    for (int i = 0; i < 2 * ROWS; i++)
        sums[i / 2][i % 2] = is_first ? Vector(0.0f) : Vector::loadu(result + i / 2 * N + i % 2 * Vector::size());
    for (long k = 0; k < depth; k++) {
        const Vector first = Vector::loadu(right + k * N), second = Vector::loadu(right + k * N + Vector::size());
        #pragma GCC unroll 8
        for (int row = 0; row < ROWS; row++) {
            const Vector factor(left[row * ROW_STRIDE + k * INNER_STRIDE]);
            sums[row][0] = at::vec::fmadd(factor, first, sums[row][0]);
            sums[row][1] = at::vec::fmadd(factor, second, sums[row][1]);
        }
    }
    #pragma GCC unroll 16
    for (int i = 0; i < 2 * ROWS; i++) sums[i / 2][i % 2].store(result + i / 2 * N + i % 2 * Vector::size());
}

// [M, K] times [K, N]. `right` is taken in blocks of 16 kB, which stay in the first cache.
template <long M, long K, long N, long ROW_STRIDE, long INNER_STRIDE>
void longrein_product(const float* left, const float* right, float* result) {
    constexpr long TILE_ROWS = 6, TILE_COLUMNS = 2 * at::vec::Vectorized<float>::size(), DEPTH = 4096 / N;
    static_assert(N % TILE_COLUMNS == 0);
    for (long k = 0; k < K; k += DEPTH)
        for (long row = 0; row < M; row += TILE_ROWS)
            for (long column = 0; column < N; column += TILE_COLUMNS) {
                const float *from = left + row * ROW_STRIDE + k * INNER_STRIDE, *by = right + k * N + column;
                float* to = result + row * N + column;
                if (row + TILE_ROWS <= M)
                    longrein_tile<TILE_ROWS, N, ROW_STRIDE, INNER_STRIDE>(from, by, to, std::min(DEPTH, K - k), !k);
                else if constexpr (M % TILE_ROWS > 0)
                    longrein_tile<M % TILE_ROWS, N, ROW_STRIDE, INNER_STRIDE>(from, by, to, std::min(DEPTH, K - k), !k);
            }
}

inline float* longrein_data(AtenTensorHandle tensor) {
    void* data;
    aoti_torch_get_data_ptr(tensor, &data);
    return static_cast<float*>(data);
}
"""

_VERSION = zlib.crc32(_SOURCE.encode())  # It is an argument, so that the cache of compiled graphs tells sources apart.

_library = torch.library.Library("longrein", "FRAGMENT")
_library.define("narrow_product(Tensor left, Tensor right, int version) -> Tensor")
_library.impl("narrow_product", lambda left, right, version: left @ right, "CompositeExplicitAutograd")


def suits(right: Tensor) -> bool:
    """Whether `product` should handle this right operand, or batch of them. It runs on one thread only."""
    tile, columns = _COLUMNS_OF_A_TILE.get(torch.backends.cpu.get_cpu_capability()), right.shape[-1]
    return tile is not None and columns <= _WIDEST and not columns % tile and torch.get_num_threads() == 1


def product(left: Tensor, right: Tensor) -> Tensor:
    if left.ndim == 3:
        return torch.stack([*map(product, left, right)])
    return torch.ops.longrein.narrow_product(left, right, _VERSION)


class _Call(ir.ExternKernelOut):
    def codegen(self, wrapper: Any) -> None:
        if "longrein_product" not in wrapper.header.getvalue():
            wrapper.header.splice(_SOURCE)
        operands: Any = self.inputs
        sizes = [*operands[0].get_size(), self.get_size()[1], *operands[0].get_stride()]
        pointers = [f"longrein_data({each.get_name()}) + {each.get_layout().offset}" for each in (*operands, self)]
        wrapper.writeline(f"longrein_product<{', '.join(map(str, sizes))}>({', '.join(pointers)});")


@register_lowering(torch.ops.longrein.narrow_product.default)
def _lowered(left: Any, right: Any, version: int) -> Any:
    left, right = _Call.realize_input(left), _Call.require_contiguous(_Call.realize_input(right))
    ir.as_storage_and_layout(left, freeze=True)
    layout = ir.FixedLayout(left.get_device(), torch.float32, [left.get_size()[0], right.get_size()[1]])
    return ir.TensorBox.create(_Call(layout, [left, right], python_kernel_name="longrein_product"))
