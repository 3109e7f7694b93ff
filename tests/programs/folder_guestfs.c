// Stands in for libguestfs.so.0 where its appliance would take too long. A disk's first line names
// the folder that is its file system. $GUESTFS_LOG gets a line for each disk and each start, and
// with $GUESTFS_DIES the appliance is dead from its start on.
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct handle {
  char root[4096];
};

static void note(const char* format, ...) {
  FILE* log = fopen(getenv("GUESTFS_LOG"), "a");
  va_list values;
  va_start(values, format);
  vfprintf(log, format, values);
  va_end(values);
  fclose(log);
}

static int open_in(struct handle* handle, const char* path) {
  char full[8192];
  snprintf(full, sizeof full, "%s%s", handle->root, path);
  return getenv("GUESTFS_DIES") ? -1 : open(full, O_RDONLY);
}

static char** list_of(const char* only) {
  char** list = calloc(2, sizeof *list);
  list[0] = only ? strdup(only) : NULL;
  return list;
}

void* guestfs_create(void) { return calloc(1, sizeof(struct handle)); }
void guestfs_close(void* handle) { free(handle); }
void guestfs_set_error_handler(void* handle, void* handler, void* data) {}
const char* guestfs_last_error(void* handle) { return "the appliance died"; }
int guestfs_ping_daemon(void* handle) { return getenv("GUESTFS_DIES") ? -1 : 0; }
char** guestfs_inspect_os(void* handle) { return list_of("/dev/sda"); }
char** guestfs_inspect_get_mountpoints(void* handle, const char* root) { return list_of(NULL); }
int guestfs_umount_all(void* handle) { return 0; }
int guestfs_mount_ro(void* handle, const char* device, const char* folder) { return 0; }

int guestfs_launch(void* handle) {
  note("launch\n");
  return 0;
}

int guestfs_add_drive_opts(struct handle* handle, const char* path, ...) {
  const char* format = "guessed";
  int read_only = 0;
  va_list tags;
  va_start(tags, path);
  for (int tag; (tag = va_arg(tags, int)) != -1;) {
    if (tag == 0) read_only = va_arg(tags, int);
    if (tag == 1) format = va_arg(tags, const char*);
  }
  va_end(tags);
  note("%s %s %s\n", strrchr(path, '/') + 1, format, read_only ? "ro" : "rw");
  FILE* disk = fopen(path, "r");
  if (fscanf(disk, "%4095[^\n]", handle->root) != 1) strcpy(handle->root, "/nowhere");
  return fclose(disk);
}

int64_t guestfs_filesize(struct handle* handle, const char* path) {
  struct stat status;
  int fd = open_in(handle, path);
  int is_file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
  close(fd);
  return is_file ? status.st_size : -1;
}

int guestfs_is_file_opts(struct handle* handle, const char* path, ...) {
  return guestfs_filesize(handle, path) >= 0;
}

char* guestfs_pread(struct handle* handle, const char* path, int size, int64_t at, size_t* count) {
  char* bytes = malloc(size);
  int fd = open_in(handle, path);
  ssize_t got = pread(fd, bytes, size, at);
  close(fd);
  *count = got < 0 ? 0 : got;
  return bytes;
}
