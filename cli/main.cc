#include "commands.h"

int main(int argc, char** argv) { return octavo::cli::run({argv + 1, argv + argc}); }
