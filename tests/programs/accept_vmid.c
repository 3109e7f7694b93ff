// Preloaded into QEMU, this lets it take the option -id, which only Proxmox's own build knows.
// QEMU sees -name instead, so a true -name must follow. /proc/PID/cmdline stays as it was given.
#include <string.h>

__attribute__((constructor)) static void rename_option(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "-id") == 0) argv[i] = "-name";
  }
}
