#include "kvmprof/cli/command.h"

int main(int argc, char** argv) { return kvmprof::cli::run_program({argv, argv + argc}); }
