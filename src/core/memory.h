/* The allocator behind tasks, messages and worker states. Any thread may free any block. */
#pragma once

#ifdef LUAPOOL_MIMALLOC
#include <mimalloc.h>
#define MEMORY_ALLOCATOR "mimalloc"
#define memory_allocate mi_malloc
#define memory_zeroed(size) mi_calloc(1, size)
#define memory_aligned(alignment, size) mi_malloc_aligned(size, alignment)
#define memory_resize mi_realloc
#define memory_free mi_free
#define memory_trim() mi_collect(true)
#else
#include <stdlib.h>
#define MEMORY_ALLOCATOR "libc"
#define memory_allocate malloc
#define memory_zeroed(size) calloc(1, size)
#define memory_aligned aligned_alloc
#define memory_resize realloc
#define memory_free free
#define memory_trim() ((void)0)
#endif

constexpr int CACHE_LINE = 64;
