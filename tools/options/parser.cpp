#include "tools/options/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>
#include <new>

#include "runtime/base/error.h"
#include "tools/report/console.h"

namespace gs {
namespace {

std::string spelling_of(const Option& option) {
  if (option.is_operand()) return option.name;
  return option.letter == 0 ? "--" + option.name : fmt::format("-{},--{}", option.letter, option.name);
}

void declare_option(CLI::App& app, const Option& option, Arguments& arguments, bool full_help) {
  const auto store = [&arguments, name = option.name](const CLI::results_t& values) {
    for (const std::string& value : values) arguments.add(name, value);
    return true;
  };
  CLI::Option* declared = app.add_option(spelling_of(option), store, option.help);
  declared->required(option.required)
      ->type_name(option.value_name)
      ->group(option.only_in_full_help && !full_help ? "" : option.group);
  if (option.is_operand()) {
    if (option.repeats) declared->expected(1, -1)->allow_extra_args();
  } else if (option.value_name.empty()) {
    declared->expected(0)->take_last()->disable_flag_override();
  } else if (option.repeats) {
    declared->take_all();
  }
}

void declare_options(CLI::App& app, const Options& options, Arguments& arguments, bool full_help) {
  constexpr size_t kNameColumnWidth = 29;
  app.get_formatter()->column_width(kNameColumnWidth);
  for (const Option& option : options) declare_option(app, option, arguments, full_help);
  if (std::ranges::none_of(options, &Option::only_in_full_help)) return;
  app.set_help_flag("-h,--help,--help-all", "Print this; --help-all adds the fields of every operation");
  app.footer("Instead of WORK, give one problem's fields as flags: --m 1,16 --n 4096 --k 4096 --weights nvfp4");
}

void declare_commands(CLI::App& parent, const std::vector<Command>& commands, Arguments& arguments,
                      const Command*& chosen, bool full_help) {
  parent.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App& app = *parent.add_subcommand(command.name, command.summary);
    app.group(command.summary.empty() ? "" : "Commands");
    app.preparse_callback([&chosen, &command](size_t /*remaining*/) { chosen = &command; });
    declare_options(app, command.options, arguments, full_help);
    declare_commands(app, command.subcommands, arguments, chosen, full_help);
  }
}

int run_reporting_errors(const Command& command, const Arguments& arguments) {
  try {
    const int status = command.run(arguments);
    if (std::fflush(stdout) != 0) fail(ErrorKind::kSystem, "cannot write to standard output");
    return status;
  } catch (const Error& error) {
    print_error(error.what());
    const bool is_input = error.kind() == ErrorKind::kBadInput || error.kind() == ErrorKind::kUnsupported;
    return is_input ? kExitBadInput : kExitJobFailed;
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kExitJobFailed;
}

// Set if the program is done: it printed help, its version or an error.
std::optional<int> parse_or_exit_status(CLI::App& app, int argc, const char* const* argv) {
  app.set_version_flag("--version", app.get_name() + " " GEMMSMITH_VERSION);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    print_error(fmt::format("{}; see --help", error.what()));
    return kExitBadInput;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> comma_separated(const std::string& text) {
  std::vector<std::string> parts = CLI::detail::split(text, ',');
  for (std::string& part : parts) CLI::detail::trim(part);
  return parts;
}

int run_command_line(const std::vector<Command>& commands, int argc, const char* const* argv) {
  CLI::App app("Finds, verifies and caches the fastest GPU kernel for each matrix product and MoE layer.", "gemmsmith");
  Arguments arguments;
  const Command* chosen = nullptr;
  const bool full_help = std::find(argv, argv + argc, std::string_view("--help-all")) != argv + argc;
  declare_commands(app, commands, arguments, chosen, full_help);
  if (const auto status = parse_or_exit_status(app, argc, argv)) return *status;
  if (chosen == nullptr || chosen->run == nullptr) {
    fmt::print(stderr, "{}", app.help());
    return kExitBadInput;
  }
  return run_reporting_errors(*chosen, arguments);
}

int run_single_command(const Command& program, int argc, const char* const* argv) {
  CLI::App app(program.summary, program.name);
  Arguments arguments;
  declare_options(app, program.options, arguments, /*full_help=*/false);
  if (const auto status = parse_or_exit_status(app, argc, argv)) return *status;
  return run_reporting_errors(program, arguments);
}

}  // namespace gs
