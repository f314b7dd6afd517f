#include "tools/cli/command.h"
#include "tools/cli/parser.h"

int main(int argc, char** argv) { return gs::run_command_line(gs::commands(), argc, argv); }
