// The part of cuBLASLt's interface in use, declared here so that building needs none of its headers.
// Go cannot call through a function pointer, so each call has a wrapper that takes the function first.

#include <stddef.h>
#include <stdint.h>

enum {
	CUBLAS_STATUS_SUCCESS = 0,
	CUBLAS_STATUS_INVALID_VALUE = 7,
	CUBLAS_STATUS_ARCH_MISMATCH = 8,
	CUBLAS_STATUS_NOT_SUPPORTED = 15,
	CUBLAS_OP_T = 1,
	CUBLAS_COMPUTE_32F = 68,
	CUDA_R_32F = 0,
	CUDA_R_16BF = 14,
	CUDA_R_8F_E4M3 = 28,
	CUBLASLT_MATMUL_DESC_TRANSA = 3,
	CUBLASLT_MATMUL_DESC_FAST_ACCUM = 25,
	CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
	CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
	CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
	CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
	CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
	CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
	CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
};

// object is a handle or any descriptor: a pointer that only the library follows.
typedef uintptr_t object;

typedef struct {
	uint64_t data[8];
} algorithm;

typedef struct {
	algorithm algo;
	size_t workspace_size;
	int state;
	float waves_count;
	int reserved[4];
} heuristic_result;

static inline size_t get_version(void *f) { return ((size_t (*)(void))f)(); }

static inline const char *describe_status(void *f, int status) { return ((const char *(*)(int))f)(status); }

static inline int create(void *f, object *made) { return ((int (*)(object *))f)(made); }

static inline int destroy(void *f, object it) { return ((int (*)(object))f)(it); }

static inline int create_operation(void *f, object *made, int compute_type, int scale_type) {
	return ((int (*)(object *, int, int))f)(made, compute_type, scale_type);
}

static inline int create_layout(void *f, object *made, int type, uint64_t rows, uint64_t columns, int64_t leading) {
	return ((int (*)(object *, int, uint64_t, uint64_t, int64_t))f)(made, type, rows, columns, leading);
}

static inline int set_attribute(void *f, object it, int attribute, const void *value, size_t size) {
	return ((int (*)(object, int, const void *, size_t))f)(it, attribute, value, size);
}

// get_heuristic asks for the best algorithms, with C laid out as D.
static inline int get_heuristic(void *f, object handle, object operation, object a, object b, object d,
                                object preference, int wanted, heuristic_result *best, int *found) {
	typedef int function(object, object, object, object, object, object, object, int, heuristic_result *, int *);
	return ((function *)f)(handle, operation, a, b, d, d, preference, wanted, best, found);
}

// check_algorithm fails if the algorithm can't do the matmul. Otherwise the result has the workspace that it needs.
static inline int check_algorithm(void *f, object handle, object operation, object a, object b, object d,
                                  algorithm algo, heuristic_result *result) {
	typedef int function(object, object, object, object, object, object, const algorithm *, heuristic_result *);
	return ((function *)f)(handle, operation, a, b, d, d, &algo, result);
}

// matmul computes D = 1 x op(A) op(B) + 0 x D.
static inline int matmul(void *f, object handle, object operation, uintptr_t a, object a_layout, uintptr_t b,
                         object b_layout, uintptr_t d, object d_layout, algorithm algo, uintptr_t workspace,
                         size_t workspace_size, object stream) {
	typedef int function(object, object, const float *, uintptr_t, object, uintptr_t, object, const float *, uintptr_t,
	                     object, uintptr_t, object, const algorithm *, uintptr_t, size_t, object);
	const float alpha = 1, beta = 0;
	return ((function *)f)(handle, operation, &alpha, a, a_layout, b, b_layout, &beta, d, d_layout, d, d_layout, &algo,
	                       workspace, workspace_size, stream);
}
