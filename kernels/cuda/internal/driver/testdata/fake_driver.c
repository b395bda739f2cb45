// A libcuda.so.1 with a handful of calls. The test defines INIT_STATUS and VERSION.

static int initialised;

int cuInit(unsigned flags) {
	initialised = 1;
	return INIT_STATUS;
}

int cuDriverGetVersion(int *version) {
	*version = VERSION;
	return 0;
}

int cuDeviceGetCount(int *count) {
	*count = 3;
	return initialised ? 0 : 3;
}

// This has arguments in registers and on the stack, which must all come through the trampoline.
int cuLaunchKernel(void *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, long **args, void **extra) {
	return !(gx == 1 && gy == 2 && gz == 3 && bx == 4 && by == 5 && bz == 6 && shared == 7 && *args[0] == 8);
}

int cuGetErrorName(int status, const char **name) {
	*name = "FAKE_NAME";
	return 0;
}

int cuGetErrorString(int status, const char **description) {
	*description = "fake description";
	return 0;
}
