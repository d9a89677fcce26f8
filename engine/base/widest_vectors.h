#pragma once

// Compiles a function's loops for each width of vector, and picks one as the program loads. The
// sanitizers' run-times have not started by then, so they get the plain one. Put it on a function
// in an unnamed namespace, since compilers disagree on what its declarations must say.
#if defined(__x86_64__) && !defined(SHOAL_SANITIZED)
#define SHOAL_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SHOAL_WIDEST_VECTORS
#endif
