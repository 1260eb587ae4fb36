// SQLite insists on a file system, even for a database in memory. This one opens nothing.
#include <sqlite3.h>
#include <string.h>

static int no_randomness(sqlite3_vfs *system, int size, char *bytes) {
    (void)system;
    memset(bytes, 0, size);
    return size;
}

int sqlite3_os_init(void) {
    static sqlite3_vfs system = {.iVersion = 1,
                                 .szOsFile = sizeof(sqlite3_file),
                                 .mxPathname = 64,
                                 .zName = "none",
                                 .xRandomness = no_randomness};
    return sqlite3_vfs_register(&system, 1);
}

int sqlite3_os_end(void) {
    return SQLITE_OK;
}
