// Lets the functions between BEGIN_TARGET and END_TARGET use instructions that the rest of the program may not.
#pragma once

#define PRAGMA(words) _Pragma(#words)

#if defined(__clang__)
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
