/* The operating system's file and memory calls: the core's one seam to the platform.
 * system.pxd lists them. Those that can fail return -1 or NULL and leave the cause in errno. */
#ifndef FASTONNX_SYSTEM_H
#define FASTONNX_SYSTEM_H

#include <stdint.h>

/* Which file this is, and which version of it. The change time would also catch a restored
 * modification time, but it moves on a mere rename or unlink, which a mapping survives. */
typedef struct {
    uint64_t device, inode;
    int64_t size, modified_ns;
} fo_stamp;

#ifdef _WIN32
#include "platforms/windows_calls.h"
#else
#include "platforms/posix_calls.h"
#endif

#ifndef fo_prefetch
#ifdef __GNUC__
#define fo_prefetch(address) __builtin_prefetch(address)
#else
#define fo_prefetch(address) ((void)(address))
#endif
#endif

/* Has AddressSanitizer report any read of an allocation's unused part. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
void __asan_poison_memory_region(const volatile void *data, size_t size);
#define fo_mark_unused __asan_poison_memory_region
#endif
#endif
#ifndef fo_mark_unused
#define fo_mark_unused(data, size) ((void)(data))
#endif

#endif
