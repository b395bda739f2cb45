// Kernels with which the tests plant faults.

extern "C" __global__ void __launch_bounds__(256) add(int *numbers, int amount) { numbers[threadIdx.x] += amount; }

extern "C" __global__ void reverse(int *numbers) {
	__shared__ int staged[256];
	staged[threadIdx.x] = numbers[threadIdx.x];
	__syncthreads();
	numbers[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
