#include "cli/flags/served_models.h"

#include <algorithm>
#include <utility>

#include "cli/flags/models_folder.h"
#include "engine/base/lower_case.h"

namespace shoal::cli {
namespace {

// Requests name them in any case.
auto find_named(std::vector<ModelSettings>& models, const std::string& name) {
  return std::ranges::find(models, lower_case(name),
                           [](const ModelSettings& model) { return lower_case(model.name); });
}

void apply_table(const ModelTable& table, ModelSettings& model) {
  ModelFlags source = model.source.with_only();
  Flags flags(concat("[models.", table.name, ']'), "", {});
  source.declare(flags);
  model.declare_stay(flags);
  model.cluster.declare_plan(flags);
  model.replies.declare_request_flags(flags);
  model.replies.declare_template_flags(flags);
  flags.parse_table(table);
  if (source.given()) model.source = source;
  model.was_found = false;
  if (model.source.count() != 1) {
    fail(table.origin, ": the model ", table.name, " needs one `model` or `hf-repo`, unless ",
         "--models-dir has one of that name");
  }
}

}  // namespace

void ModelSettings::declare_stay(Flags& flags) {
  flags.count("--sleep-idle-seconds", idle_seconds, 0,
              "Unload a model that has had no request for this long (default: never)");
  flags.toggle("--pinned", is_pinned, "Load a model at the start, and never unload it");
  flags.toggle("--load-on-startup", starts_loaded, "Load a model at the start");
  std::vector<std::pair<std::string, std::optional<Summary>>> kinds;
  for (const char* kind : kSummaryNames)
    kinds.emplace_back(kind, static_cast<Summary>(kinds.size()));
  flags.choice("--pooling", pooling, std::move(kinds),
               "Refuse a model whose file is pooled otherwise");
}

StayRules ModelSettings::stay(bool lone) const {
  StayRules rules{.is_pinned = is_pinned || (lone && idle_seconds == 0),
                  .starts_loaded = starts_loaded || lone};
  if (idle_seconds != 0) rules.most_idle_time = std::chrono::seconds(idle_seconds);
  return rules;
}

void ServedModels::declare(Flags& flags) {
  common.source.declare(flags);
  flags.add({.names = "-a,--alias",
             .value_name = "NAME",
             .help = "What the API calls the model",
             .set = [this, &flags](const std::string& text) {
               // llama-server takes a list.
               const std::vector<std::string> names = split_list(text);
               common.name = names.empty() ? "" : names.front();
               if (names.size() > 1) {
                 flags.notice(concat("the model is listed as ", common.name,
                                     ", and answers to any name if it is the only one"));
               }
             }});
  flags.group(
      "Several models (-m and -hf may be repeated, and --config may have [models.NAME] tables)");
  flags.value("--models-dir", "DIR", folder_, "Offer every GGUF model in this folder");
  flags.count("--models-max", common.cluster.cluster.most_loaded_models, 0,
              "The most that are loaded beside the pinned ones (default: as many as fit)");
  common.declare_stay(flags);
  flags.model_tables(tables_);
}

std::vector<ModelSettings> ServedModels::list() const {
  std::vector<ModelSettings> models = named_on_command_line();
  std::vector<ModelSettings> found;
  if (!folder_.empty()) {
    for (const auto& [name, file] : models_in(folder_)) {
      ModelSettings& model = found.emplace_back(blank());
      model.source = common.source.with_only(file);
      model.name = name;
      model.was_found = true;
    }
  }
  for (const ModelTable& table : tables_) {
    auto model = find_named(models, table.name);
    if (model == models.end()) {
      const auto in_folder = find_named(found, table.name);
      model = models.insert(model, in_folder != found.end() ? *in_folder : blank());
    }
    model->name = table.name;
    apply_table(table, *model);
  }
  for (ModelSettings& model : found) {
    if (find_named(models, model.name) == models.end()) models.push_back(std::move(model));
  }
  if (models.empty() && !folder_.empty()) fail("there is no GGUF model in ", folder_.string());
  if (models.empty()) common.source.resolve();  // which says how to name one
  return models;
}

std::vector<ModelSettings> ServedModels::named_on_command_line() const {
  const size_t count = common.source.count();
  const bool has_others = !folder_.empty() || !tables_.empty();
  const bool has_own_flags = !common.name.empty() || common.cluster.drafts.names_model();
  if (has_own_flags && (count > 1 || (count == 0 && has_others))) {
    fail("-a, -md and -hfd are for the one model of -m or -hf; give each of several its own ",
         "[models.NAME] table in the --config file");
  }
  std::vector<ModelSettings> models;
  for (const ModelFlags& source : common.source.each()) {
    ModelSettings model = common;
    model.source = source;
    if (model.name.empty()) model.name = source.name();
    model.starts_loaded = true;
    if (find_named(models, model.name) != models.end()) {
      fail("two models are called ", model.name, "; name them in [models.NAME] tables");
    }
    models.push_back(std::move(model));
  }
  return models;
}

ModelSettings ServedModels::blank() const {
  ModelSettings model = common;
  model.source = common.source.with_only();
  model.cluster.drafts.forget_model();
  return model;
}

}  // namespace shoal::cli
