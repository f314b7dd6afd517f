// gemmsmith-gen: compiles kernel configs into a registry.
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <thread>

#include "cubin_gen/compiler/build_kernels.h"
#include "cubin_gen/compiler/compiler.h"
#include "runtime/base/error.h"
#include "runtime/registry/knobs.h"
#include "tools/options/common_options.h"
#include "tools/options/kernel_filter.h"
#include "tools/options/parser.h"
#include "tools/report/console.h"

namespace gs {
namespace {

namespace fs = std::filesystem;

// Prints each distinct text once, with its first subjects.
void print_grouped(const std::vector<BuildMessage>& messages, void (*print)(std::string_view)) {
  constexpr size_t kMaxSubjects = 3;
  std::vector<std::vector<const BuildMessage*>> groups;
  std::map<std::string_view, size_t> group_of;
  for (const BuildMessage& message : messages) {
    const auto [group, is_new] = group_of.try_emplace(message.text, groups.size());
    if (is_new) groups.emplace_back();
    groups[group->second].push_back(&message);
  }
  for (const auto& group : groups) {
    const std::string& text = group.front()->text;
    print(fmt::format("{}: {}", group.front()->subject, text.substr(0, text.find_last_not_of('\n') + 1)));
    for (size_t i = 1; i < std::min(group.size(), kMaxSubjects); ++i) print_note("  likewise " + group[i]->subject);
    if (group.size() > kMaxSubjects) print_note(fmt::format("  and {} more", group.size() - kMaxSubjects));
  }
}

CubinSet read_configs(const Arguments& arguments) {
  std::vector<Config> configs;
  int64_t entry_count = 0;
  for (const std::string& path : arguments.all("CONFIG")) {
    const Config& config = configs.emplace_back(parse_config(read_file(path, kMaxConfigBytes), path));
    for (const std::string& warning : config.warnings) print_warning(warning);
    entry_count += config.entry_count;
  }
  if (entry_count > kMaxConfigEntries)
    bad_input("together the configs expand to {} entries, and the limit is {}", entry_count, kMaxConfigEntries);

  KernelFilter filter(read_conditions(arguments));
  CubinSet cubins;
  std::map<std::pair<std::string, std::string>, size_t> refusals;  // by place and reason
  for (const Config& config : configs) {
    for_each_entry(config, [&](const ConfigEntry& entry) {
      if (!filter.keeps(filter_fields(entry))) return;
      if (entry.faults.empty()) return cubins.add(entry);
      const std::string reason = describe_faults(entry.faults);
      if (++refusals[{entry.place, reason}] == 1) print_error(fmt::format("{}: {}", entry.place, reason));
    });
  }
  size_t refused = 0;
  for (const auto& [refusal, count] : refusals) refused += count;
  if (refused > 0) bad_input("{} of {} entries cannot be built; nothing was written", refused, entry_count);
  filter.require_known_names();
  return cubins;
}

// In an installation and in the build tree alike.
fs::path generator_data_folder() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "share/gemmsmith";
}

std::optional<fs::path> path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<fs::path>(value) : std::nullopt;
}

fs::path cubin_cache_folder(const Arguments& arguments) {
  if (const auto given = arguments.text("cubin-cache")) return *given;
  if (const auto given = path_from_environment("GEMMSMITH_CUBIN_CACHE")) return *given;
  if (fs::exists(generator_data_folder() / "cubin-cache")) return generator_data_folder() / "cubin-cache";
  if (const auto caches = path_from_environment("XDG_CACHE_HOME")) return *caches / "gemmsmith/cubins";
  if (const auto home = path_from_environment("HOME")) return *home / ".cache/gemmsmith/cubins";
  // Never the current folder: cubins found there would be trusted.
  const passwd* user = getpwuid(getuid());
  if (user == nullptr) bad_input("there is no home folder to keep cubins in; name one with --cubin-cache");
  return fs::path(user->pw_dir) / ".cache/gemmsmith/cubins";
}

void make_folder(const fs::path& folder, std::string_view flag) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) bad_input("cannot make the folder {}: {}; name another with {}", folder.string(), error.message(), flag);
}

KernelBuildSettings read_build_settings(const Arguments& arguments, size_t cubin_count) {
  KernelBuildSettings settings;
  for (const std::string& folder : arguments.all("source-dir")) {
    if (!fs::is_directory(folder)) bad_input("--source-dir is {}, which is no folder", folder);
    settings.source_folders.emplace_back(folder);
  }
  settings.source_folders.push_back(generator_data_folder() / "kernels");
  settings.cache_folder = cubin_cache_folder(arguments);
  make_folder(settings.cache_folder, "--cubin-cache");
  settings.jobs = static_cast<int>(
      arguments.integer("jobs", 1, 1024).value_or(std::clamp(std::thread::hardware_concurrency(), 1U, 32U)));
  settings.allow_slow = arguments.has("allow-slow");
  settings.on_progress = [cubin_count, last = std::chrono::steady_clock::now()](size_t done) mutable {
    if (std::chrono::steady_clock::now() - last < std::chrono::seconds(15)) return;
    last = std::chrono::steady_clock::now();
    print_note(fmt::format("{} of {} cubins", done, cubin_count));
  };
  return settings;
}

void dump_cubins(const std::vector<KernelBuild>& builds, const fs::path& folder) {
  make_folder(folder, "--dump");
  for (const KernelBuild& build : builds) {
    const auto& [kernel, cubin, ptx] = build.compiled;
    if (!cubin.empty()) write_file_atomically(folder / fmt::format("{}.{}.cubin", kernel.name, kernel.arch), cubin);
  }
}

int generate_registry(const Arguments& arguments) {
  const fs::path output = read_output_path(arguments);
  const CubinSet cubins = read_configs(arguments);
  if (cubins.orders().empty()) bad_input("the configs have no entry{}", arguments.has("where") ? " for --where" : "");
  std::vector<KernelBuild> builds =
      build_kernels(cubins.orders(), read_build_settings(arguments, cubins.orders().size()));
  if (const auto folder = arguments.text("dump")) dump_cubins(builds, *folder);

  std::vector<BuildMessage> errors;
  std::vector<BuildMessage> warnings;
  std::vector<CompiledKernel> kernels;
  size_t compiled = 0;
  size_t variants = 0;
  for (KernelBuild& build : builds) {
    errors.insert(errors.end(), build.errors.begin(), build.errors.end());
    warnings.insert(warnings.end(), build.warnings.begin(), build.warnings.end());
    compiled += build.was_compiled ? 1 : 0;
    variants += build.compiled.kernel.variants.size();
    if (build.errors.empty()) kernels.push_back(std::move(build.compiled));
  }
  print_grouped(warnings, print_warning);
  print_grouped(errors, print_error);
  if (!errors.empty())
    bad_input("{} of {} cubins cannot be used; nothing was written", builds.size() - kernels.size(), builds.size());

  const std::string registry = encode_registry(kernels, compiler_version());
  write_file_atomically(output, registry);
  fmt::print("{}: {} in {} ({} compiled, {} cached), {} bytes\n", printable(output.string()),
             counted(variants, "kernel"), counted(kernels.size(), "cubin"), compiled, kernels.size() - compiled,
             registry.size());
  return kExitSuccess;
}

Command generator_command() {
  return {"gemmsmith-gen",
          "Validates kernel configs and compiles them into a registry.",
          {{.name = "CONFIG", .help = "Kernel configs", .repeats = true, .required = true},
           {.name = "output", .value_name = "REGISTRY", .help = "The file to write", .letter = 'o', .required = true},
           where_option(),
           {"jobs", "N", "Compile this many cubins at once (default: one for each processor)", 'j'},
           {.name = "source-dir",
            .value_name = "DIR",
            .help = "Look for kernel sources here before the built-in ones",
            .repeats = true},
           {.name = "allow-slow", .help = "Only warn of register spills, serialised wgmma and an ignored setmaxnreg"},
           {"cubin-cache", "DIR", "Keep compiled cubins here (default: $GEMMSMITH_CUBIN_CACHE)"},
           {"dump", "DIR", "Also write each cubin here, refused ones too, for cuobjdump or nvdisasm"}},
          generate_registry};
}

}  // namespace
}  // namespace gs

int main(int argc, char** argv) { return gs::run_single_command(gs::generator_command(), argc, argv); }
