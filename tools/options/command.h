// A command describes its arguments as data and reads them back from `Arguments`, so only parser.cpp includes CLI11.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gs {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitJobFailed = 1;
inline constexpr int kExitBadInput = 2;

struct Option {
  std::string name;             // "output" for --output; an operand's is in capitals, and takes no dashes
  std::string value_name = {};  // "FILE"; empty for a switch or an operand
  std::string help = {};
  char letter = 0;  // 'o' for -o
  bool repeats = false;
  bool required = false;
  std::string group = "Options";   // its heading in --help
  bool only_in_full_help = false;  // shown by --help-all alone

  bool is_operand() const { return name.front() >= 'A' && name.front() <= 'Z'; }
};

using Options = std::vector<Option>;

Options operator+(Options first, const Options& second);

// What the user gave, by Option::name.
class Arguments {
 public:
  void add(const std::string& name, std::string value) { values_[name].push_back(std::move(value)); }

  bool has(std::string_view name) const { return values_.contains(name); }
  std::optional<std::string> text(std::string_view name) const;
  std::vector<std::string> all(std::string_view name) const;

  // Throws bad input, naming the flag, for anything but a whole number in [min, max].
  std::optional<int64_t> integer(std::string_view name, int64_t min, int64_t max) const;

  // Likewise for a positive time: "90", "1.5s", "2m" or "1h".
  std::optional<double> seconds(std::string_view name) const;

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
};

// The parts of "a,b,c", without the spaces around them.
std::vector<std::string> comma_separated(const std::string& text);

struct Command {
  std::string name;
  std::string summary;  // empty: left out of --help
  Options options = {};
  // Returns the exit status. A gs::Error that it throws is printed, and gives the status of its kind.
  int (*run)(const Arguments& arguments) = nullptr;
  std::vector<Command> subcommands = {};  // instead of `run`
};

}  // namespace gs
