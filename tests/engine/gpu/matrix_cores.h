// The matrix instructions, emulated. Kernels ask which element a register holds; these say instead
// which register holds an element, so that a slip in either shows.
#pragma once

#include "engine/backend/gpu/kernels/vendor.h"
#include "tests/engine/gpu/fibers.h"

namespace shoal::testing {

struct Register {
  uint32_t lane, index;
};

// `operand` places bytes 4k to 4k + 3 of a row of A or a column of B; `result` places D[i][j].
struct NvidiaMma : gpu::NvidiaFragments {
  static constexpr Register operand(uint32_t line, uint32_t k, uint32_t /*reader*/) {
    return {4 * (line % 8) + k, line / 8};
  }
  static constexpr Register result(uint32_t i, uint32_t j) {
    return {4 * (i % 8) + j % 8 / 2, 4 * (j / 8) + 2 * (i / 8) + j % 2};
  }
};

struct Rdna3Wmma : gpu::Rdna3Fragments {
  // Each half of the wavefront reads its own copy.
  static constexpr Register operand(uint32_t line, uint32_t k, uint32_t reader) {
    return {(reader & 16) + line, k};
  }
  static constexpr Register result(uint32_t i, uint32_t j) { return {16 * i % 32 + j, i / 2}; }
};

struct Rdna4Wmma : gpu::Rdna4Fragments {
  static constexpr Register operand(uint32_t line, uint32_t k, uint32_t /*reader*/) {
    return {16 * (k / 2) + line, k % 2};
  }
  static constexpr Register result(uint32_t i, uint32_t j) { return {16 * (i / 8) + j, i % 8}; }
};

struct CdnaMfma : gpu::CdnaFragments {
  static constexpr Register operand(uint32_t line, uint32_t k, uint32_t /*reader*/) {
    return {16 * k + line, 0};
  }
  static constexpr Register result(uint32_t i, uint32_t j) { return {16 * (i / 4) + j, i % 4}; }
};

template <typename Instruction>
struct EmulatedCore : Instruction {
  using typename Instruction::Operand;
  using typename Instruction::Sums;

  // The suite's hottest loop, whose few fixed indices need no sanitizing.
  [[gnu::noinline, gnu::no_sanitize_address]] static void multiply_add(const Operand& a,
                                                                       const Operand& b,
                                                                       Sums& sums) {
    static constexpr auto kElements = elements();
    Fibers::Words brought{};
    for (uint32_t i = 0; i < Instruction::kWords; ++i) {
      brought.at[i] = a.at[i];
      brought.at[4 + i] = b.at[i];
    }
    const uint32_t lane = gpu::thread_index() % Instruction::kLanes;
    const Fibers::Words* warp = Fibers::meet(Instruction::kLanes, __LINE__, brought);
    for (uint32_t index = 0; index < Instruction::kSums; ++index) {
      for (const Term& term : kElements.terms[lane][index]) {
        const uint32_t left = warp[term.a.lane].at[term.a.index];
        const uint32_t right = warp[term.b.lane].at[4 + term.b.index];
        for (int shift = 0; shift < 32; shift += 8) {
          sums.at[index] +=
              static_cast<int8_t>(left >> shift) * static_cast<int8_t>(right >> shift);
        }
      }
    }
  }

 private:
  struct Term {
    Register a, b;
  };
  struct Elements {
    Term terms[Instruction::kLanes][Instruction::kSums][4];
  };

  static constexpr Elements elements() {
    Elements all{};
    for (uint32_t i = 0; i < 16; ++i) {
      for (uint32_t j = 0; j < 16; ++j) {
        const Register d = Instruction::result(i, j);
        for (uint32_t k = 0; k < 4; ++k) {
          all.terms[d.lane][d.index][k] = {Instruction::operand(i, k, d.lane),
                                           Instruction::operand(j, k, d.lane)};
        }
      }
    }
    return all;
  }
};

}  // namespace shoal::testing
