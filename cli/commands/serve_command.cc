#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cstdlib>
#include <optional>
#include <span>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/commands/listing.h"
#include "cli/commands/own_workers.h"
#include "cli/flags/fault_flags.h"
#include "cli/flags/http_flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/served_models.h"
#include "cli/process/service_notice.h"
#include "cli/process/stop_signal.h"
#include "cli/terminal/cluster_progress.h"
#include "coordinator/gateway/gateway.h"

namespace shoal::cli {
namespace {

struct ServeFlags {
  ServedModels models;
  bool loads_on_demand = true;
  HttpFlags http;
  std::chrono::milliseconds drain_timeout = kDefaultDrainTimeout;

  void declare(Flags& flags) {
    ClusterFlags& cluster = models.common.cluster;
    ReplyFlags& replies = models.common.replies;
    models.declare(flags);
    flags.add({.kind = Flags::Kind::kSwitch,
               .names = "--models-autoload",
               .negations = "--no-models-autoload",
               .help = "Whether a request loads the model that it names",
               .default_text = "on",
               .set = [this](const std::string& text) { loads_on_demand = parse_switch(text); }});
    http.declare(flags);
    cluster.declare(flags);
    declare_fault_flags(flags, cluster.cluster.faults);
    declare_drain_flag(flags, drain_timeout);
    replies.declare_request_flags(flags);
    replies.declare_template_flags(flags);
    accept_llama_server_flags(flags);
    flags.example("shoal serve -hf HuggingFaceTB/SmolLM2-135M-Instruct");
    flags.example("shoal serve --models-dir ~/models --sleep-idle-seconds 900");
    flags.example("shoal serve -m model.gguf --local-workers 2 --split layers");
    flags.example("shoal serve -m model.gguf --workers 10.0.0.2:50052,10.0.0.3:50052 -c 65536");
  }
};

// The allocator reserves 64 MiB of addresses for each thread, and under `ulimit -v` that alone
// would take what requests need.
void share_one_heap_if_addresses_are_capped() {
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  if (addresses.rlim_cur != RLIM_INFINITY) mallopt(M_ARENA_MAX, 1);
}

struct ModelAtHand {
  ModelSettings settings;
  std::unique_ptr<gguf::File> file;
  gateway::Listing listing;
};

ModelAtHand open_model(ModelSettings settings, bool lone) {
  ModelAtHand model;
  model.file = std::make_unique<gguf::File>(settings.source.resolve());
  ModelOptions& options = settings.cluster.model;
  options.name = settings.name;
  options.stay = settings.stay(lone);
  model.listing = listing_of(*model.file, settings.name, options, settings.replies,
                             /*defers_text=*/settings.was_found && !lone);
  if (const Summary own = model.listing.facts.summary; settings.pooling.value_or(own) != own) {
    fail("--pooling is ", kSummaryNames[static_cast<size_t>(*settings.pooling)],
         ", and the model's file says ", kSummaryNames[static_cast<size_t>(own)]);
  }
  if (model.listing.facts.summary == Summary::kNone)
    settings.cluster.open_draft_file(settings.source);
  model.settings = std::move(settings);
  return model;
}

// A folder may hold anything, so only a model that the user has named must be of use.
std::vector<ModelAtHand> open_models(const std::vector<ModelSettings>& all) {
  std::vector<ModelAtHand> models;
  for (const ModelSettings& settings : all) {
    try {
      models.push_back(open_model(settings, /*lone=*/all.size() == 1));
    } catch (const Error& error) {
      if (all.size() == 1) throw;
      if (!settings.was_found) fail("the model ", settings.name, ": ", error.what());
      spdlog::warn("leaving out {}: {}", settings.name, error.what());
    }
  }
  if (models.empty()) fail("none of the models can be used");
  return models;
}

// Returns false if the server is told to stop first. A model may have made room for another by the
// time that it is looked at.
bool wait_for_first_loads(std::span<const ModelAtHand> models) {
  std::string detail;
  const auto keep_waiting = [&](const ClusterStatus& status) {
    if (status.detail != detail) notify_status(detail = status.detail);
    return !stop_requested() && status.presence != Presence::kUnloaded;
  };
  for (const ModelAtHand& model : models) {
    const StayRules& stay = model.settings.cluster.model.stay;
    if (!stay.is_pinned && !stay.starts_loaded) continue;
    try {
      wait_until_ready(*model.listing.cluster, keep_waiting);
    } catch (const Error& error) {
      if (models.size() == 1) throw;
      fail("the model ", model.settings.name, ": ", error.what());
    }
  }
  return !stop_requested();
}

std::string example_request(std::span<const ModelAtHand> models) {
  const auto first = std::ranges::min_element(
      models, {}, [](const ModelAtHand& model) { return model.listing.facts.summary; });
  std::string text = "{";
  if (models.size() > 1) text += R"("model":)" + gateway::serialize(first->settings.name) + ", ";
  // Within the shell's quotes, a quote must leave them.
  boost::algorithm::replace_all(text, "'", R"('\'')");
  switch (first->listing.facts.summary) {
    case Summary::kNone:
      return concat("/v1/chat/completions -d '", text,
                    R"("messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 200}')");
    case Summary::kScore:
      return concat("/v1/rerank -d '", text,
                    R"("query": "A fish?", "documents": ["Oak", "Cod"]}')");
    default:
      return concat("/v1/embeddings -d '", text, R"("input": "Hello!"}')");
  }
}

std::string things_to_try(const gateway::GatewayOptions& options, uint16_t port,
                          std::span<const ModelAtHand> models) {
  Address address{options.host, port};
  const bool needs_key = !options.access.api_keys.empty();
  if (address.is_wildcard()) address.host = "127.0.0.1";
  const std::string url = concat(options.http.https.scheme(), "://", address.text());
  const char* llamas = std::getenv("LLAMA_API_KEY");
  const bool borrowed = needs_key && llamas != nullptr &&
                        std::string_view(llamas).starts_with(options.access.api_keys.front());
  const std::string key = borrowed ? "${LLAMA_API_KEY%%,*}" : "$SHOAL_API_KEY";
  const bool chats = std::ranges::count(models, Summary::kNone, [](const ModelAtHand& model) {
                       return model.listing.facts.summary;
                     }) != 0;
  const std::string chat =
      concat(borrowed ? "  SHOAL_API_KEY=$LLAMA_API_KEY" : " ", " shoal chat --url ", url, "\n");
  return concat(options.no_page ? "" : concat("  ", url, " in a browser\n"), chats ? chat : "",
                "  curl ", url, example_request(models),
                needs_key ? concat(R"( -H "Authorization: Bearer )", key, '"') : "");
}

}  // namespace

void serve_command(Flags& flags) {
  ServeFlags serve;
  serve.declare(flags);
  flags.parse();
  share_one_heap_if_addresses_are_capped();

  // The gateway starts first, so that probes and a port in use are answered before a long download.
  // It must also stop first, so what it uses is declared ahead of it.
  std::vector<ModelAtHand> models;
  std::optional<OwnWorkers> workers;
  std::optional<Coordinator> coordinator;
  gateway::GatewayOptions http = serve.http.options();
  http.loads_on_demand = serve.loads_on_demand;
  gateway::Gateway gateway(http);
  announce_gateway(http, gateway.port());

  notify_status("getting the model");
  models = open_models(serve.models.list());
  catch_stop_signals();
  workers.emplace(serve.models.common.cluster);
  std::vector<HostedModel> hosted;
  for (const ModelAtHand& model : models) {
    hosted.push_back({model.file.get(), workers->options_for(*model.file, model.settings.cluster)});
  }
  coordinator.emplace(workers->cluster_options(), std::move(hosted));
  std::vector<gateway::Listing> listings;
  for (ModelAtHand& model : models) {
    model.listing.cluster = &coordinator->cluster(listings.size());
    listings.push_back(model.listing);
  }
  gateway.attach(std::move(listings));

  if (wait_for_first_loads(models)) {
    const std::string what = models.size() == 1 ? models[0].settings.name
                                                : concat("a choice of ", models.size(), " models");
    spdlog::info("{} is ready; try:\n\n{}\n", what, things_to_try(http, gateway.port(), models));
    notify_ready(concat("serving ", what, " on port ", gateway.port()));
    wait_for_stop_request();
  }
  notify_stopping();
  spdlog::info("stopping once the open requests have ended; a second signal stops at once");
  gateway.drain(serve.drain_timeout);
}

}  // namespace shoal::cli
