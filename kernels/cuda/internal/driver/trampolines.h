// A trampoline is a function with a driver call's name that jumps to *target.
typedef struct {
	const char *name;
	void **target;
} trampoline;

extern const trampoline trampolines[];
extern const int trampoline_count;

// init_driver calls the real cuInit.
int init_driver(void);

// MISSING_CALL is what a call with no target returns. It is CUDA's code for a call that needs a newer driver.
enum { MISSING_CALL = 36 };

// last_missing_call names the latest call that had no target, or is NULL.
const char *last_missing_call(void);
