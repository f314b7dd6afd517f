// A small engine: it loads a tactic cache, prepares its layers, captures one decode step in a CUDA graph and replays
// it. Without a GPU it runs on the CPU. Its layers have all but attention, which is not this library's job.
//
// With a random model:
//   gemmsmith tune configs/workloads/example_engine.json -o tactics.json [--device host]
//   example_decode_engine tactics.json [host]
// With a checkpoint that has Llama's layers:
//   gemmsmith tune MODEL -o tactics.json [--device host]
//   example_decode_engine tactics.json [host] MODEL
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <gemmsmith/gemmsmith.hpp>

#include "norm.h"

namespace {

constexpr int64_t kBatch = 4;
constexpr int kSteps = 12;
constexpr int64_t kValueBytes = 2;

using Tokens = std::vector<int64_t>;

class Model {
 public:
  Model(const gm::Runner& runner, Platform& platform, const Checkpoint& checkpoint)
      : runner_(runner),
        platform_(platform),
        checkpoint_(checkpoint),
        embeddings_(checkpoint.at("model.embed_tokens.weight")),
        width_(embeddings_.shape.at(1)),
        dtype_(embeddings_.dtype == "F16" ? gm::Format::fp16 : gm::Format::bf16),
        lm_head_(linear({checkpoint.has_module("lm_head") ? "lm_head" : "model.embed_tokens"},
                        {.k = width_, .output = gm::Format::fp32})),
        final_norm_(norm("model.norm", lm_head_, /*adds=*/true)) {
    for (size_t layer = 0; layer == 0 || checkpoint.has_module(path_of(layer)); ++layer) add_layer(path_of(layer));
    residual_ = platform.allocate(kBatch * width_ * kValueBytes);
    hidden_ = platform.allocate(kBatch * width_ * kValueBytes);
    inner_ = platform.allocate(kBatch * widest_ * kValueBytes);
    logits_ = platform.allocate(kBatch * lm_head_.n() * sizeof(float));
    // Calls on one stream can share a workspace.
    workspace_.data = platform.allocate(workspace_.bytes);
  }

  void print_choices() const {
    const auto& [qkv, o, gate_up, down] = layers_.front().products;
    for (const auto& [name, layer] :
         {std::pair{"qkv", &qkv}, {"o", &o}, {"gate_up", &gate_up}, {"down", &down}, {"lm_head", &lm_head_}}) {
      const gm::Choice choice = layer->op().choice(kBatch);
      const char* source = choice.source == gm::Source::cache   ? "tuned"
                           : choice.source == gm::Source::model ? "untuned"
                                                                : "fallback";
      std::printf("  %-8s %s (%s)\n", name, std::string(choice.tactic).c_str(), source);
    }
  }

  void embed(const Tokens& tokens) const {
    const int64_t row_bytes = width_ * kValueBytes;
    std::vector<char> rows;
    for (const int64_t token : tokens)
      std::copy_n(&embeddings_.bytes.at(token * row_bytes), row_bytes, std::back_inserter(rows));
    platform_.copy(residual_, rows.data(), rows.size());
  }

  // Only launches, so a graph can capture it.
  void forward() const {
    const gm::Stream stream = platform_.stream();
    for (const Layer& layer : layers_) {
      const auto& [qkv, o, gate_up, down] = layer.products;
      qkv.multiply(layer.before_attention.run(kBatch, hidden_, residual_, stream), inner_, workspace_, stream);
      // Attention would come here. The queries stand in for its output.
      o.run(kBatch, inner_, qkv.n(), hidden_, workspace_, stream);
      gate_up.multiply(layer.before_mlp.run(kBatch, hidden_, residual_, stream), inner_, workspace_, stream);
      down.run(kBatch, inner_, gate_up.n() / 2, hidden_, workspace_, stream);
    }
    lm_head_.multiply(final_norm_.run(kBatch, hidden_, residual_, stream), logits_, workspace_, stream);
  }

  Tokens likeliest() const {
    const int64_t vocabulary = lm_head_.n();
    std::vector<float> logits(kBatch * vocabulary);
    platform_.copy(logits.data(), logits_, logits.size() * sizeof(float));
    Tokens tokens;
    for (auto row = logits.begin(); row != logits.end(); row += vocabulary) {
      tokens.push_back(std::max_element(row, row + vocabulary) - row);
    }
    return tokens;
  }

 private:
  struct Products {
    Linear qkv;
    Linear o;
    Linear gate_up;
    Linear down;
  };

  struct Layer {
    Products products;
    ResidualNorm before_attention;
    ResidualNorm before_mlp;
  };

  static std::string path_of(size_t layer) { return "model.layers." + std::to_string(layer); }

  Linear linear(std::vector<std::string> modules, gm::Gemm problem) {
    problem.max_m = kBatch;
    if (problem.output == gm::Format::automatic) problem.output = dtype_;
    Linear result(runner_, platform_, JoinedModules(checkpoint_, std::move(modules)), problem, dtype_);
    workspace_.bytes = std::max(workspace_.bytes, result.workspace_bytes());
    return result;
  }

  ResidualNorm norm(const std::string& module, const Linear& reader, bool adds) const {
    return {runner_,
            platform_,
            checkpoint_.has_module(module) ? &checkpoint_.at(module + ".weight") : nullptr,
            {.k = width_, .input = dtype_, .residual = adds, .epsilon = checkpoint_.norm_epsilon(), .max_m = kBatch},
            reader};
  }

  void add_layer(const std::string& path) {
    const std::string attention = path + ".self_attn.";
    const std::string mlp = path + ".mlp.";
    const int64_t queries = JoinedModules(checkpoint_, {attention + "q_proj"}).n();
    const int64_t intermediate = JoinedModules(checkpoint_, {mlp + "up_proj"}).n();
    Products products = {
        linear({attention + "q_proj", attention + "k_proj", attention + "v_proj"}, {.k = width_}),
        linear({attention + "o_proj"}, {.k = queries}),
        linear({mlp + "gate_proj", mlp + "up_proj"}, {.k = width_, .nonlinearity = gm::Nonlinearity::swiglu}),
        linear({mlp + "down_proj"}, {.k = intermediate})};
    widest_ = std::max({widest_, products.qkv.n(), intermediate});
    ResidualNorm before_attention = norm(path + ".input_layernorm", products.qkv, /*adds=*/!layers_.empty());
    ResidualNorm before_mlp = norm(path + ".post_attention_layernorm", products.gate_up, /*adds=*/true);
    layers_.push_back({std::move(products), std::move(before_attention), std::move(before_mlp)});
  }

  const gm::Runner& runner_;
  Platform& platform_;
  const Checkpoint& checkpoint_;
  const Tensor& embeddings_;
  int64_t width_;
  gm::Format dtype_;
  gm::Workspace workspace_;
  Linear lm_head_;
  ResidualNorm final_norm_;
  std::vector<Layer> layers_;
  int64_t widest_ = 0;
  void* residual_ = nullptr;
  void* hidden_ = nullptr;
  void* inner_ = nullptr;
  void* logits_ = nullptr;
};

void print_warning(void* /*context*/, gemmsmith_log_level level, const char* message) {
  if (level == GEMMSMITH_LOG_WARNING) std::fprintf(stderr, "warning: %s\n", message);
}

void decode(const char* cache, bool on_gpu, const Checkpoint& checkpoint) {
  Platform platform(on_gpu);
  const gm::Runner runner({.device = on_gpu ? "cuda:0" : "host", .cache = cache, .log = print_warning});
  const Model model(runner, platform, checkpoint);
  std::printf("Decoding on %s, with:\n", on_gpu ? "the GPU in a CUDA graph" : "the CPU");
  model.print_choices();

  const auto step = platform.capture([&] { model.forward(); });
  std::vector<Tokens> steps = {{1, 2, 3, 4}};
  while (steps.size() <= kSteps) {
    model.embed(steps.back());
    step();
    steps.push_back(model.likeliest());
  }

  for (int64_t sequence = 0; sequence < kBatch; ++sequence) {
    std::printf("Tokens:");
    for (const Tokens& tokens : steps) std::printf(" %4" PRId64, tokens[sequence]);
    std::printf("\n");
  }
  const gemmsmith_counters counters = runner.counters();
  std::printf("Calls: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " fallbacks\n", counters.hits, counters.misses,
              counters.fallbacks);
}

}  // namespace

int main(int argc, char** argv) {
  const bool wants_host = argc >= 3 && std::string_view(argv[2]) == "host";
  const int before_model = wants_host ? 3 : 2;
  if (argc < 2 || argc > before_model + 1 || argv[1][0] == '-') {
    std::fprintf(stderr, "usage: %s CACHE [host] [MODEL]\n", argv[0]);
    return 2;
  }
  try {
    decode(argv[1], !wants_host && gemmsmith_cuda_device_count() > 0,
           argc > before_model ? Checkpoint(argv[before_model]) : Checkpoint());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
