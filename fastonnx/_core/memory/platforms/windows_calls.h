/* The calls of system.h for Windows. Descriptors are those of the C runtime, as Python's are. */

#include <errno.h>
#include <io.h>
#include <windows.h>

static inline HANDLE fo_handle(int fd) { return (HANDLE)_get_osfhandle(fd); }

static inline int fo_fail(void) {
    errno = GetLastError() == ERROR_ACCESS_DENIED ? EACCES : EIO;
    return -1;
}

static inline int fo_stamp_file(int fd, fo_stamp *stamp) {
    BY_HANDLE_FILE_INFORMATION info;
    if (!GetFileInformationByHandle(fo_handle(fd), &info)) return fo_fail();
    FILETIME modified = info.ftLastWriteTime;
    stamp->device = info.dwVolumeSerialNumber;
    stamp->inode = (uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow;
    stamp->size = (int64_t)((uint64_t)info.nFileSizeHigh << 32 | info.nFileSizeLow);
    stamp->modified_ns =
        (int64_t)(((uint64_t)modified.dwHighDateTime << 32 | modified.dwLowDateTime) * 100);
    return 0;
}

static inline const uint8_t *fo_map(int fd, int64_t size) {
    HANDLE section = CreateFileMappingW(fo_handle(fd), NULL, PAGE_READONLY, 0, 0, NULL);
    void *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, (SIZE_T)size) : NULL;
    if (!data) fo_fail();
    if (section) CloseHandle(section); /* the view keeps it alive */
    return (const uint8_t *)data;
}

static inline void fo_unmap(const uint8_t *data, int64_t size) {
    (void)size;
    UnmapViewOfFile(data);
}

/* ReadFile moves the file's position even when given an offset. The file may be the caller's. */
static inline int64_t fo_read_at(int fd, uint8_t *out, int64_t size, int64_t offset) {
    HANDLE file = fo_handle(fd);
    LARGE_INTEGER position = {0};
    OVERLAPPED place = {0};
    DWORD count = 0;
    place.Offset = (DWORD)offset;
    place.OffsetHigh = (DWORD)(offset >> 32);
    if (!SetFilePointerEx(file, position, &position, FILE_CURRENT)) return fo_fail();
    if (!ReadFile(file, out, (DWORD)size, &count, &place) && GetLastError() != ERROR_HANDLE_EOF)
        return fo_fail();
    if (!SetFilePointerEx(file, position, NULL, FILE_BEGIN)) return fo_fail();
    return count;
}

/* Windows takes such hints only when a file is opened or memory is allocated. */
#define fo_read_ahead(fd, enabled) ((void)0)
#define fo_will_read(fd, offset, size) ((void)0)
#define fo_nanoseconds() 0 /* only to time reads, for the hint above */
#define fo_prefer_huge_pages(data, size) ((void)0)
#define fo_map_pages(data, size) ((void)0)
#define fo_start_flush(fd) ((void)0)

static inline int fo_duplicate(int fd) {
    int twin = _dup(fd);
    if (twin >= 0) SetHandleInformation(fo_handle(twin), HANDLE_FLAG_INHERIT, 0);
    return twin;
}

static inline void fo_close(int fd) { _close(fd); }
